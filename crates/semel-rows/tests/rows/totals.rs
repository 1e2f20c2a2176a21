//! Rows that add up others, titles and footers, and the records that look like them.

use semel_rows::{Code, Error};

use crate::book::single;
use crate::{assert_says, grouped, keyed, open, read};

/// Each line of `table` below the header starts with what must become of it: `+` a record, `-` left out with a note,
/// `?` a reject that names the way out, `!` any other reject, `=` the header again. The key is the first column.
#[track_caller]
fn assert_fates(table: &str) {
    let (header, rows) = table.split_once('\n').unwrap();
    let text = rows.lines().fold(format!("{header}\n"), |text, row| text + row.get(1..).unwrap_or("") + "\n");
    let read = read(&text, &keyed(header.split([',', ';']).next().unwrap()));
    let fate = |line: u64| match read.rejects.iter().find(|reject| reject.line == line) {
        Some(reject) if reject.code == Code::Ambiguous && reject.cause.contains("--keep") => "?",
        Some(_) => "!",
        None if read.records.iter().any(|record| record.0 == line) => "+",
        None if read.notes.iter().any(|note| note.starts_with(&format!("line {line} is"))) => "-",
        None if rows.lines().nth(line as usize - 2).is_some_and(|row| row.get(1..) == Some(header)) => "=",
        None => "",
    };
    let fates = (2..).zip(rows.lines()).map(|(line, row)| format!("\n{}{}", fate(line), row.get(1..).unwrap_or("")));
    assert_eq!(format!("{header}{}", fates.collect::<String>()), table);
}

#[test]
fn a_total_is_known_by_its_sums_and_shape_in_any_language() {
    for label in
        ["Gesamtbetrag", "2 records", "*", "**", "", "Yekûn", "Jumlah", "รวม", "סה״כ", "Σ", "Ergebnis:", "Suma"]
    {
        assert_fates(&format!("id,customer,amount\n+INV-1,Jo,10\n+INV-2,Al,20\n-{label},,30"));
        assert_fates(&format!("id;customer;amount\n+1001;Jo;1.010,50 €\n+1002;Al;-20,25 €\n-{label};;990,25 €"));
    }
    assert_fates("id,customer,amount\n+1001,Jo,10\n+1002,Al,20\n-2,,30");
    assert_fates("id,customer,amount\n+A1,Jo,\"1,200\"\n+A2,Al,900\n-Alles,,\"2,100\"");
    assert_fates("id,customer,amount\n+A1,Jo,$10.00\n+A2,Al,($2.50)\n-Alles,,$7.50");
    assert_fates("name,amount\n+Jo,33.33\n+Al,33.33\n+Cy,33.33\n-Total,100.00");
}

#[test]
fn subtotals_are_left_out_at_every_level() {
    assert_fates("id,customer,amount\n+INV-1,Jo,10\n-Total,Jo,10\n+INV-2,Al,20\n-Total,Al,20");
    assert_fates("id,item,n\n+A1,x,1\n+A1,y,2\n-A1 Ergebnis,,3\n+A2,x,4\n-A2 Ergebnis,,4\n-Gesamtergebnis,,7");
    assert_fates("id,item,n\n+A1,x,1\n+A2,y,2\n-*,,3\n+A3,x,4\n-*,,4\n-**,,7\n+A4,x,8\n-*,,8\n-**,,8\n-***,,15");
    assert_fates("id,item,n\n+A1,nuts,5\n?A1,Subtotal,5\n+A2,nuts,5\n+A2,bolts,6\n-A2,Total,11");
    assert_fates("name,n\n+Acme,10\n+Bolt,5\n+Bolt East,6\n-Total Bolt,11\n+Core,7\n-TOTAL,28");
}

#[test]
fn footers_are_left_out() {
    assert_fates("id,balance\n+INV-1,100\n+INV-2,5\n-TOTAL,105\n\n-Printed on 1 April 2026,");
    assert_fates("id,balance\n+INV-1,100\n+INV-2,5\n-Printed on 1 April 2026\n-Page 1 of 1");
    assert_fates("id,balance\n+INV-1,100\n+INV-2,5\n-(2 rows)");
    assert_fates("id,balance\n+INV-1,100\n+INV-2,5\n\n-*** End of report ***,");
    assert_fates("id,balance\n+INV-1,100\n-Page 1 of 2,\n=id,balance\n+INV-2,5\n-Page 2 of 2,");
    let sheet =
        "Example Co\n\nCustomer|Balance\nAcme Ltd|100@0\nBolt Inc|5@0\nTOTAL|105@0\n\n\nAccrual basis April 1, 2026";
    let read = read(single(sheet), &keyed("customer"));
    assert_eq!((read.keys(), read.rejects.len()), (vec![(4, "Acme Ltd"), (5, "Bolt Inc")], 0));
    assert_eq!(read.notes.len(), 2);
}

#[test]
fn records_that_look_a_little_like_totals_are_records() {
    let tables = [
        "name,score,remark\n+Asha,88,\n+Suma,91,\n+Ravi,75,good",
        "name,score,remark\n+Asha,88,\n+Ravi,75,good\n+Suma,91,",
        "name,score,remark\n+Suma,91,\n+Sum,91,\n+Summa,3,\n+Ravi,75,good",
        "name,year,score\n+Asha,2026,88\n+Suma,2026,91\n+Ravi,2026,75",
        "name,n\n+Asha,10\n+Bob,20\n+Mary Ann,30",
        "name,n,note\n+Asha,1,x\n+Bob,2,y\n+Cy,3,\n+Dan,4,z",
        "name,n\n+Asha,5\n\n+Ravi Kumar,",
        "user,fee\n+jo42,50\n+asha,50\n+bob7,50",
        "id,n\n+A1,5\n+BOB,5\n+SUE,5",
        "id,name,n\n+A1,Jo,10\n+A2,Al,20\n+A3,,30",
        "id,name,n\n+A1,Jo,10\n+A2,Al,20\n+MISC,Cy,7",
        "id,name,n\n+A1,Jo,10\n+A1,,10\n+A1,,20",
        "id,item,n\n+A1,a,10\n+A1,b,20\n+A1,c,30",
        "id,name,n\n+A1,Jo,10\n+A2,Total,10\n+A3,Suma,20",
        "id,n\n+A1,10\n+A2,",
        "room,n\n+Room 0,1\n+Room 1,1\n+Room 2,2",
    ];
    tables.into_iter().for_each(assert_fates);
}

#[test]
fn in_doubt_a_row_is_rejected() {
    let tables = [
        "id,n\n+A1,10\n+A2,20\n?Gesamtbetrag,30",
        "id,n\n+A1,10\n?Gesamtbetrag,10",
        "id,name,n\n+A1,Jo,10\n+A2,Al,20\n?WALKIN,,30\n+A3,Cy,4",
        "id,name,n\n+A1,Jo,10\n?Delsumma,Jo,10\n+A2,Al,20\n?Delsumma,Al,20",
        "id,name,n\n+A1,Jo,10\n+A2,Al,20\n?Average,,15",
        "id,name,n\n?Opening balance,,500\n+A1,Jo,10\n+A2,Al,20\n?Closing balance,,530",
        "id,item,qty,n\n+A1,a,2,10\n+A1,b,1,20\n?A1,Gesamtbetrag,,30",
        "name,n\n+Acme,100\n+Bolt,5\n?Gesamtbetrag,105",
        "name,n\n+Acme,100\n+Bolt,5\n?Total,150",
        "name,n\n+Acme,10\n+Bolt,20\n?2 records,30",
        "name,score,remark\n+Asha,40,good\n+Ravi,51,fair\n?Suma,91,",
        "name,score,remark\n+Asha,88,good\n?Suma,88,\n+Ravi,51,fair",
        "name,city,n\n+Shell,Hague,5\n+BP,London,7\n?Total,Paris,12",
        "id,item,n\n+A1,a,10\n+A1,b,20\n!,c,30",
        "id,item,n\n+A1,a,10.50\n+A1,b,7.25\n?A1,Rechnungsbetrag,17.75\n+A2,a,3.10\n+A2,b,4.15\n?A2,Netto,7.25",
        "id,item,qty,n\n+A1,a,1,10.50\n?A1,,,10.50\n+A2,a,1,3.10\n+A2,b,1,4.15\n?A2,,,7.25",
        "id,item,qty,n\n+A1,a,2,10.50\n?A1,Invoice total,,10.50",
        "id,item,n\n+A1,a,10.50\n+A1,b,7.25\n?A1,Total,17.70",
        "id,shop,n\n+K2,Coffee,50.00\n?K2,TOTAL,50.00",
        "name,n\n+BP,100\n+Shell,200\n?Total,300\n+Esso,50",
        "id,name,n\n+INV-1,Jo,10.50\n+INV-2,Al,7.25\n?Total(2),,17.75",
        "id,name,n\n+INV-1,Jo,10.50\n+INV-2,Al,7.25\n?2026-03,,17.75",
        "id,name,n\n+INV-1,Jo,10.50\n+INV-2,Al,7.25\n?合計2件,,17.75",
        "id,name,n\n+1,Jo,10.50\n+2,Al,7.25\n?99999,Control total,17.75",
        "name,cur,n\n+Jo,EUR,10.50\n+Al,USD,7.25\n+Cy,EUR,3.10\n?Total EUR,EUR,13.60\n?Total USD,USD,7.25",
        "name,n\n+Jo,10.50\n+Al,7.25\n?Gesamtbetrag,17.75\n+Cy,4.11\n+Di,5.17\n?Gesamtbetrag Süd,9.28",
        "name,city,n\n+Jo,Rome,10.50\n+Al,Oslo,7.25\n?Net,,17.75\n?VAT,,3.55\n?Gross,,21.30",
        "name,dept,hours,n\n+Jo,Sales,7:30,10.50\n+Al,Sales,8:00,7.25\n?Sales,,15:30,17.75",
        "name,city,n\n+Jo,Rome,10.50\n?Gesamtbetrag,,10.50",
        "name,city,n\n+Jo,Rome,EUR10.50\n+Al,Oslo,EUR7.25\n?Gesamtbetrag,,EUR17.75",
        "name,n,city\n+Jo,10,Rome\n+Al,7,Oslo\n+Cy,5,Bern\n?Count,3,",
        "name,city,n\n+Jo,Rome,10.50\n+Al,Oslo,7.25\n+Cy,Bern,3.10\n?Average,,6.95\n-Total,,20.85",
    ];
    tables.into_iter().for_each(assert_fates);
}

#[test]
fn a_total_above_the_records_ends_the_reading() {
    let (text, mut options) = ("name,city,n\nGesamtbetrag,,17.75\nJo,Rome,10.50\nAl,Oslo,7.25\n", keyed("name"));
    let error = open(text, &options).unwrap().find_map(Result::err).unwrap().to_string();
    assert_says(&error, "line 2: the row adds up all those below it");
    options.keep.push("Gesamtbetrag".into());
    assert_eq!(read(text, &options).keys().len(), 3);
}

#[test]
fn keep_settles_the_doubt_and_a_later_total_is_still_known() {
    let (text, mut options) = ("id,name,n\nA1,Jo,10\nA2,Al,20\nWALKIN,,30\nA3,Cy,4\nAlles,,64\n", keyed("id"));
    assert_says(&read(text, &options).rejects[0].cause, r#"pass --keep "WALKIN""#);
    options.keep.push("WALKIN".into());
    let read = read(text, &options);
    assert_eq!((read.keys().len(), read.rejects.len()), (4, 0));
    assert_eq!(read.notes, ["line 6 is a row of totals, and was left out"]);
}

#[test]
fn a_total_never_becomes_a_line_of_a_document() {
    let read = read("id,name,n\nA1,Jo,10\nTotal,Jo,10\nA2,Al,20\nA2,Al,1\nA2,Subtotal,21\n", &grouped("id"));
    let lines: Vec<_> = read.values().iter().map(|record| record["lines"].as_array().unwrap().len()).collect();
    assert_eq!(lines, [1, 2]);
    let stray = open("id,item,n\nA1,a,10\nA1,b,20\n,c,30\n", &grouped("id"));
    assert!(matches!(stray, Err(Error::StrayRow { line: 4, .. })));
}

#[test]
fn what_has_a_label_and_no_other_sign_is_kept_and_noted() {
    for text in ["id,city,n\nBP,London,5\nTotal Energies,,7\n", "id,item,n\nA1,nuts,5\nA1,Total care,8\n"] {
        let read = read(text, &keyed("id"));
        assert_eq!(read.values().len(), 2);
        assert_eq!(read.notes, ["line 3 was read as data; if it is a row of totals, delete it"]);
    }
}

/// Small numbers add up by chance all the time.
#[test]
fn no_random_record_is_ever_left_out() {
    let mut random = fastrand::Rng::with_seed(5);
    let names = ["Asha", "Suma", "Sum", "Mary Ann", "IBM", "Summer Lee", "3M", "jo42", "A1", "A2"];
    for _ in 0..3000 {
        let (rows, mut text) = (random.usize(1..6), String::from("name,note,n\nRavi,x,1\n"));
        for _ in 0..rows {
            let (name, note) = (random.choice(names).unwrap(), random.choice(["x", "y", ""]).unwrap());
            text += &format!("{name},{note},{}\n", random.choice(["", "0", "1", "2", "3"]).unwrap());
        }
        assert_eq!(open(&text, &keyed("name")).unwrap().map(Result::unwrap).count(), rows + 1, "{text}");
    }
}

#[test]
fn a_customer_called_total_is_not_a_total() {
    assert_eq!(read("name,city,n\nTotal,Paris,5\n", &keyed("name")).keys(), [(2, "Total")]);
    assert_eq!(read("name,n\nTotal,5\nBP,6\nTotal,11\n", &keyed("name")).keys(), [(2, "Total"), (3, "BP")]);
    assert_eq!(read("item,id,n\nTotal,A-1,5\n", &keyed("id")).keys(), [(2, "A-1")]);
}

#[test]
fn under_codes_a_total_may_have_more_words() {
    let labels = ["Total,EUR", "Total EUR,", "Total März 2026,", "Report total,", "Total for A1,", "SUMME (2),EUR"];
    for label in labels {
        let read = read(format!("id,currency,n\nA1,EUR,5\nA2,EUR,7\n{label},12\n"), &keyed("id"));
        assert_eq!(read.keys(), [(2, "A1"), (3, "A2")], "{label}");
        assert_eq!(read.notes, ["line 4 is a row of totals, and was left out"]);
    }
}
