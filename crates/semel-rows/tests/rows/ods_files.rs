//! ODS workbooks, written here from their XML.

use semel_rows::Code;
use serde_json::json;
use zip::CompressionMethod::Stored;

use crate::book::zipped;
use crate::{assert_says, keyed, read, refusal};

fn text(text: &str) -> String {
    format!(r#"<t:table-cell o:value-type="string"><x:p>{text}</x:p></t:table-cell>"#)
}

fn row(attributes: &str, cells: &str) -> String {
    format!("<t:table-row {attributes}>{cells}</t:table-row>")
}

/// A sheet with the columns `id` and `v`, after a hidden one that has them too.
fn ods(rows: &str) -> Vec<u8> {
    let header = row("", &(text("id") + &text("v")));
    let xml = format!(
        r#"<o:document-content><s:style s:name="h"><s:table-properties t:display="false"/></s:style>
        <t:table t:name="Old" t:style-name="h">{header}</t:table><t:table t:name="Data">{header}{rows}</t:table>
        </o:document-content>"#
    );
    zipped(&[("content.xml", xml)], Stored)
}

#[test]
fn a_cell_has_the_digits_that_it_showed_in_any_language() {
    let cells = [
        (r#"o:value-type="currency" o:value="-1234.5""#, "-1.234,50 €", "-1234.50"),
        (r#"o:value-type="float" o:value="1234""#, "1.234", "1234"),
        (r#"o:value-type="float" o:value="1.2344""#, "1,234", "1.234"),
        (r#"o:value-type="float" o:value="1234567""#, "1\u{202f}234\u{202f}567", "1234567"),
        (r#"o:value-type="float" o:value="42""#, "RE-0042", "RE-0042"),
        (r#"o:value-type="float" o:value="1500""#, "1,50E+03", "1500"),
        (r#"o:value-type="float" o:value="2.5""#, "", "2.5"),
        (r#"o:value-type="percentage" o:value="0.19""#, "19,0 %", "19.0%"),
        (r#"o:value-type="date" o:date-value="2026-12-31T18:00:00""#, "31.12.26", "2026-12-31"),
        (r#"o:value-type="time" o:time-value="PT36H00M00S""#, "36:00", "36:00:00"),
        (r#"o:value-type="boolean" o:boolean-value="true""#, "WAHR", "TRUE"),
        (
            "",
            r#"a<x:s x:c="2"/><x:span>&amp;</x:span></x:p><o:annotation><x:p>hm</x:p></o:annotation><x:p>b"#,
            "a  &\nb",
        ),
    ];
    for (attributes, shown, value) in cells {
        let cell = format!("<t:table-cell {attributes}><x:p>{shown}</x:p></t:table-cell>");
        assert_eq!(
            read(ods(&row("", &(text("A1") + &cell))), &keyed("id")).values(),
            [json!({"id": "A1", "v": value})]
        );
    }
}

#[test]
fn repeated_rows_keep_their_lines_and_cost_nothing_when_empty() {
    let empty = |count| {
        row(&format!(r#"t:number-rows-repeated="{count}""#), r#"<t:table-cell t:number-columns-repeated="16384"/>"#)
    };
    let twice = row(r#"t:number-rows-repeated="2""#, &text("A1"));
    let formula = row("", &(text("A2") + r#"<t:table-cell t:formula="of:=1+1"/>"#));
    let read = read(ods(&[empty(3), twice, formula, empty(1 << 20)].concat()), &keyed("id"));
    assert_eq!((read.keys(), read.faults()), (vec![(5, "A1"), (6, "A1")], vec![(7, Some("A2"), Code::Cell)]));
}

#[test]
fn what_cannot_be_read_is_refused_with_a_reason() {
    let filled = r#"<t:table-cell t:number-columns-repeated="16384"><x:p>x</x:p></t:table-cell>"#;
    assert_says(&refusal(ods(&row(r#"t:number-rows-repeated="1048576""#, filled)), &keyed("id")), "repeats its values");
    let locked = zipped(&[("content.xml", "\u{1}"), ("META-INF/manifest.xml", "<manifest:encryption-data/>")], Stored);
    assert_says(&refusal(locked, &keyed("id")), "protected by a password");
    assert_says(&refusal(ods("<t:table-row>"), &keyed("id")), "not a whole");
}
