//! The spellings of numbers and dates.

use semel_rows::{Code, DateOrder, DecimalMark, Spelling};
use serde_json::value::RawValue;

use crate::{assert_says, open, read, typed};

fn spelling(decimal_mark: Option<DecimalMark>, date_order: Option<DateOrder>) -> Spelling {
    let mut spelling = Spelling::default();
    (spelling.decimal_mark, spelling.date_order) = (decimal_mark, date_order);
    spelling
}

fn cell(kind: &str, text: &str, spelling: Spelling) -> Result<String, (Code, String)> {
    let mut options = typed("id", &[&format!("value:{kind}")]);
    options.spelling = spelling;
    let mut read = read(format!("id|value\n1|{text}\n"), &options);
    match read.rejects.pop() {
        Some(reject) => Err((reject.code, reject.cause)),
        None => Ok(read.values()[0]["value"].as_str().unwrap().into()),
    }
}

/// Each of the `texts`, which bars separate, gives `expected`.
#[track_caller]
fn check(kind: &str, spelling: Spelling, texts: &str, expected: Result<&str, Code>) {
    for text in texts.split('|') {
        assert_eq!(cell(kind, text, spelling).map_err(|(code, _)| code), expected.map(String::from), "{text:?}");
    }
}

#[test]
fn the_usual_spellings_of_a_number_are_one() {
    let check = |texts, expected| check("decimal", Spelling::default(), texts, Ok(expected));
    check("1234.50|1234,50|1,234.50|1.234,50|1 234,50|1\u{202f}234,50|1'234.50|1’234.50|+1234.50|01234.50", "1234.50");
    check("$1,234.50|1.234,50 €|EUR 1234.50|1234,50 zł|R$ 1.234,50|Fr.1234.50|１２３４．５０|1.23450E3", "1234.50");
    check("-7.25|−7,25|7.25-|(7.25)|($7.25)|$(7.25)|-$7.25|$-7.25|(7,25 €)|7,25- EUR", "-7.25");
    check("1,234,567|1.234.567|12,34,567|1 234 567", "1234567");
    check("0.125|0,125|.125|12.5%|1.25e-1", "0.125");
    check("1234.567|1 234,567|1,234.567", "1234.567");
    check("12.-|12,– €|CHF 12.–|12.|1.2E1", "12");
    check("-0.00", "0.00");
    check("12345678901234567890.12345678", "12345678901234567890.12345678");
    check("", "");
}

#[test]
fn what_is_not_a_number_is_never_guessed() {
    let texts = "n/a|NaN|-|5k|3 Mio|12.00 CR|about 5|1,23,4|12 34|1.2.3|1,234.5,6|--5|(5|-(5)|5-6|1e|1e99|10²|0x10|\
        2026-12-31|31.12.2026|1,234 567|0,123,456|123456789012345678901234567890|0.12345678901234567890123456789";
    check("decimal", Spelling::default(), texts, Err(Code::Value));
}

#[test]
fn a_flag_settles_a_number_that_could_be_two() {
    check("decimal", Spelling::default(), "1,234|1.234|-123,456|$1,000", Err(Code::Ambiguous));
    let (_, cause) = cell("decimal", "1,234", Spelling::default()).unwrap_err();
    assert_eq!(
        cause,
        r#"in "value", "1,234" could be 1234 or 1.234; pass --decimal-mark point or --decimal-mark comma"#
    );
    let [point, comma] = [DecimalMark::Point, DecimalMark::Comma].map(|mark| spelling(Some(mark), None));
    check("decimal", point, "1,234", Ok("1234"));
    check("decimal", comma, "1,234", Ok("1.234"));
    check("decimal", comma, "1.234", Ok("1234"));
    check("decimal", comma, "12.50|1,234.50", Err(Code::Value));
}

#[test]
fn the_usual_spellings_of_a_date_are_one() {
    let texts = "2026-12-31|2026/12/31|20261231|31.12.2026|31. 12. 2026|31/12/2026|12/31/2026|31-12-2026|31.12.26|\
        12/31/26|31 Dec 2026|31-DEC-26|31DEC2026|December 31st, 2026|Thu, 31 Dec 2026|31. Dezember 2026|31 déc. 2026|\
        31 de diciembre de 2026|2026年12月31日|2026-12-31T23:30:00-08:00|12/31/2026 0:00|31.12.2026 00:00:00";
    check("date", Spelling::default(), texts, Ok("2026-12-31"));
    check("date", Spelling::default(), "1.2.2026|1er février 2026|Feb 1 2026", Ok("2026-02-01"));
    check("date", Spelling::default(), "05/05/1968|5 May 68", Ok("1968-05-05"));
    let invalid = "2026-02-29|31/13/2026|46085|Dec 2026|soon|1 jui 2026|1/2/3|1/2/2026/4|10:30|31.12.026|01022026";
    check("date", Spelling::default(), invalid, Err(Code::Value));
}

#[test]
fn a_flag_settles_a_date_that_could_be_two() {
    check("date", Spelling::default(), "01/02/2026|1-2-2026|26/12/31|31/12/26", Err(Code::Ambiguous));
    let (_, cause) = cell("date", "01/02/2026", Spelling::default()).unwrap_err();
    assert_says(&cause, "could be 1 February 2026 or 2 January 2026; pass --date-order");
    let [dmy, mdy, ymd] =
        [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst].map(|order| spelling(None, Some(order)));
    check("date", dmy, "01/02/2026|01/02/26|2026-02-01|Feb 1 2026", Ok("2026-02-01"));
    check("date", mdy, "01/02/2026|01.02.2026|2 Jan 2026", Ok("2026-01-02"));
    check("date", ymd, "26/12/31", Ok("2026-12-31"));
    check("date", mdy, "31/12/2026", Err(Code::Value));
}

#[test]
fn amounts_are_read_back_from_records_exactly() {
    let mut options = typed("id", &["Net:decimal"]);
    options.spelling = spelling(Some(DecimalMark::Comma), None);
    let fields = open("id;net;gross\n", &options).unwrap().fields();
    let amount = |name, json: &str| {
        let value = RawValue::from_string(json.into()).unwrap();
        fields.decimal(name, &value).map(|amount| amount.map(|amount| amount.to_string())).map_err(|error| error.code())
    };
    assert_eq!(amount("net", "\"1.234\""), Ok(Some("1.234".into())));
    assert_eq!(amount("gross", "\"1.234\""), Ok(Some("1234".into())));
    assert_eq!(amount("gross", "9007199254740993.10"), Ok(Some("9007199254740993.10".into())));
    assert_eq!([amount("gross", "null"), amount("gross", "\"\"")], [Ok(None), Ok(None)]);
    for json in ["true", "[1]", "{\"a\":1}", "\"x\""] {
        assert_eq!(amount("gross", json), Err(Code::Value));
    }
}
