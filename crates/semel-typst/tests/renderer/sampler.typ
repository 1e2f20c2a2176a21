// A little of everything whose bytes some other crate decides.
#let data = json("data.json")
#set page(width: 9cm, height: 12cm)
#set par(justify: true)
= #data.name
Incomprehensibilities notwithstanding, *שלום* and _Ελλάς_ are set beside $sqrt(x^2) / 2$ and ```rust let x = 1;```.
#table(columns: 2, fill: gradient.linear(aqua, white), "Paper", "1,234.50")
#image("sampler.png", width: 1cm)
#image(bytes("<svg xmlns='http://www.w3.org/2000/svg' width='20' height='9'><circle r='8' fill='teal'/></svg>"))
