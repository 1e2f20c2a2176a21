use serde_json::json;

use crate::{Project, assert_mentions};

#[test]
fn an_error_has_its_place_its_callers_and_typsts_hints() {
    let mut project = Project::new("#import \"parts/sum.typ\": total\nDue: #total(1)");
    project.write("parts/sum.typ", "#let total(n) = {\n  let é = 1; n-é\n}");
    assert_mentions(
        &project.error(json!({})),
        &["parts/sum.typ:2:14: unknown variable: n-é", "while calling `total` at main.typ:3:7", "hint: if you meant"],
    );
}

#[test]
fn a_missing_field_lists_those_that_exist() {
    let record = json!({"id": 1, "customer": {"name": "A"}, "lines": [{"amount": 1}]});
    for access in ["#data.costumer", "#data.at(\"costumer\")", "#let (costumer,) = data"] {
        assert_mentions(
            &Project::new(access).error(record.clone()),
            &["main.typ:2:", "did you mean `customer`?", "are: customer, id, lines, customer.name, lines[].amount"],
        );
    }
}

#[test]
fn the_one_line_that_lacks_a_field_is_named() {
    let mut project = Project::new("#for line in data.lines [#line.amount]");
    let message = project.error(json!({"lines": [{"amount": 1}, {"amount": 2}, {"price": 3}]}));
    assert_mentions(&message, &["`lines[2]` has no `amount`"]);
}

#[test]
fn a_record_is_text_and_never_code() {
    let code = json!("#panic(\"ran\") *bold* $x$ <label> @ref // \\");
    assert_eq!(Project::new("#data").render(code.clone()).page_count, 1);
    assert_mentions(&Project::new("#include \"data.json\"").error(code), &["not a Typst source file"]);
}

#[test]
fn a_failure_leaves_no_trace_on_the_next_document() {
    let template = "#table(columns: 2, data.a, data.b)";
    let record = json!({"a": "left", "b": "right"});
    let mut used = Project::new(template);
    used.render(json!({"a": "left", "b": "other"}));
    used.error(json!({"a": "left"}));
    assert_eq!(used.render(record.clone()).bytes, Project::new(template).render(record).bytes);
}

#[test]
fn a_fault_in_a_data_file_has_its_line() {
    let mut project = Project::new("#json(\"rates.json\")");
    project.write("rates.json", "{\n  \"a\": oops\n}");
    assert_mentions(&project.error(json!({})), &["rates.json:2:"]);
}
