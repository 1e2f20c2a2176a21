//! Small files in the layouts that accounting programs, shops and banks export. All names and figures are made up.

use semel_rows::Options;
use serde_json::Value;

use crate::book::single;
use crate::{assert_says, grouped, keyed, read, refusal, typed};

/// For each record, its values of `fields`. The file must have no rejects.
#[track_caller]
fn picked(bytes: impl AsRef<[u8]>, options: &Options, fields: &str) -> Vec<String> {
    let pick = |record: &Value| {
        let values = fields.split(' ').map(|field| match &record[field] {
            Value::Array(lines) => lines.len().to_string(),
            value => value.as_str().unwrap_or_else(|| panic!("no {field} in {record}")).to_owned(),
        });
        values.collect::<Vec<_>>().join("|")
    };
    read(bytes, options).values().iter().map(pick).collect()
}

#[test]
fn quickbooks_detail_report_with_customers_as_section_titles() {
    let sheet = "Tern Supply\nSales by Customer Detail\nMarch 2026\n\n|Date|Type|Num|Qty|Amount|Balance\n\
        Alder Cafe\n|03/02/2026|Invoice|1041|2@0.00|80@0.00|80@0.00\n|03/02/2026|Invoice|1041|1@0.00|15@0.00|95@0.00\n\
        Total for Alder Cafe||||3@0.00|95@$0.00\n\
        Birch Inn\n|03/09/2026|Invoice|1042|4@0.00|60@0.00|60@0.00\nTotal for Birch Inn||||4@0.00|60@$0.00\n\
        TOTAL||||7@0.00|155@$0.00\n\n\nWednesday, Apr 01, 2026 09:14:02 AM - Accrual Basis";
    assert_eq!(picked(single(sheet), &grouped("num"), "num lines"), ["1041|2", "1042|1"]);
}

#[test]
fn quickbooks_aging_summary_with_a_parent_customer() {
    let sheet = "Tern Supply\nA/R Aging Summary\n\nCustomer|Current|1 - 30|Total\nAlder Cafe|95@0.00||95@0.00\n\
        Birch Inn|10@0.00||10@0.00\n   Garden Wing||60@0.00|60@0.00\nTotal Birch Inn|10@0.00|60@0.00|70@0.00\n\
        TOTAL|105@0.00|60@0.00|165@0.00\n\nThis report was made on a cash basis";
    let expected = ["Alder Cafe|95.00", "Birch Inn|10.00", "Garden Wing|60.00"];
    assert_eq!(picked(single(sheet), &keyed("customer"), "customer total"), expected);
}

#[test]
fn xero_receivables_with_contacts_in_the_date_column_and_shares_at_the_foot() {
    let sheet = "Aged Receivables Detail\nTern Supply\nAs at 31 March 2026\n\nInvoice Date|Invoice Number|Current|Total\n\n\
        Alder Cafe\n46083@d mmm yyyy|INV-0041|95@0.00|95@0.00\n46084@d mmm yyyy|INV-0043|20@0.00|20@0.00\n\
        Total Alder Cafe||115@0.00|115@0.00\n\n\
        Birch Inn\n46090@d mmm yyyy|INV-0042|60@0.00|60@0.00\nTotal Birch Inn||60@0.00|60@0.00\n\n\
        Total||175@0.00|175@0.00\n\nPercentage of total||1@0.00%|1@0.00%";
    let expected = ["INV-0041|95.00", "INV-0043|20.00", "INV-0042|60.00"];
    assert_eq!(picked(single(sheet), &grouped("invoice number"), "invoice_number total"), expected);
}

#[test]
fn xero_invoices_with_stars_on_required_headings() {
    let text = "*ContactName,*InvoiceNumber,Total,*Description,*UnitAmount\n\
        Alder Cafe,INV-41,30.0000,Beans,10.0000\nAlder Cafe,INV-41,30.0000,Cups,20.0000\n\
        Total Tiles,INV-42,30.0000,Total,30.0000\n";
    assert_eq!(picked(text, &grouped("InvoiceNumber"), "contact_name lines"), ["Alder Cafe|2", "Total Tiles|1"]);
}

#[test]
fn stripe_balance_whose_payout_equals_the_charges() {
    let text = "balance_transaction_id,created_utc,gross,fee,net,reporting_category,description\n\
        txn_3Qa,2026-03-02 10:00:00,40.00,1.00,39.00,charge,Order 1\ntxn_7Zb,2026-03-03 11:00:00,65.00,2.00,63.00,charge,Order 2\n\
        txn_9Kc,2026-03-04 00:00:00,105.00,3.00,102.00,payout,\ntxn_mNpQ,2026-03-05 00:00:00,7.00,0.00,7.00,charge,Order 3\n";
    assert_eq!(picked(text, &keyed("balance_transaction_id"), "net"), ["39.00", "63.00", "102.00", "7.00"]);
}

#[test]
fn sap_list_drawn_with_bars_and_dashes() {
    let rule = "-".repeat(44);
    let header = "|  |Beleg     |Kunde |    Betrag |Währg|";
    let text = format!(
        "01.04.2026      Offene Posten      1\n{rule}\n{header}\n|{rule}|\n|  |1800000041|100200|  1.200,00 |EUR  |\n\
         |  |1800000042|100200|    150,50-|EUR  |\n|* |          |100200|  1.049,50 |EUR  |\n{rule}\n\
         01.04.2026      Offene Posten      2\n{rule}\n{header}\n|{rule}|\n\
         |  |1800000043|100300|     75,00 |EUR  |\n|* |          |100300|     75,00 |EUR  |\n\
         |**|          |      |  1.124,50 |EUR  |\n{rule}\n"
    );
    let expected = ["1800000041|1200.00", "1800000042|-150.50", "1800000043|75.00"];
    assert_eq!(picked(text, &typed("beleg", &["betrag:decimal"]), "beleg betrag"), expected);
}

#[test]
fn datev_batch_with_a_line_of_settings_first() {
    let text = b"\"EXTF\";700;21;\"Buchungsstapel\";13;20260401091400000;;\"RE\";\"\";\"\";1001;456;20260101;4\r\n\
        Umsatz (ohne Soll/Haben-Kz);Soll/Haben-Kennzeichen;Konto;Belegdatum;Belegfeld 1;Belegfeld 2;Buchungstext\r\n\
        119,00;\"S\";10001;0203;\"RE-41\";\"\";\"Gr\xfcn KG\"\r\n119,00;\"S\";10002;0903;\"RE-42\";\"\";\"Summe M\xe4rz\"\r\n";
    let mut options = keyed("belegfeld 1");
    options.encoding = Some("windows-1252".into());
    assert_eq!(picked(text, &options, "belegdatum buchungstext"), ["0203|Grün KG", "0903|Summe März"]);
}

#[test]
fn german_bank_statement_with_account_details_and_two_currency_columns() {
    let text = "Umsatzanzeige;Datei erstellt am: 01.04.2026\n\nIBAN;DE00 1234\nKunde;Tern Supply\nSaldo;1.042,00;EUR\n\n\
        Buchung;Kunde;Saldo;Währung;Betrag;Währung\n02.03.2026;Alder Cafe;1.095,00;EUR;95,00;EUR\n\
        09.03.2026;Stadtwerke;1.042,00;EUR;-53,00;EUR\n";
    let expected = ["Alder Cafe|95,00|EUR", "Stadtwerke|-53,00|EUR"];
    assert_eq!(picked(text, &keyed("kunde"), "kunde betrag währung_2"), expected);
    assert_eq!(picked(text, &keyed("buchung"), "kunde betrag währung_2"), expected);
}

#[test]
fn american_bank_statement_without_an_id_and_with_a_comma_too_many() {
    let text = "Details,Posting Date,Description,Amount,Balance,Check or Slip #\n\
        DEBIT,03/02/2026,\"PAPER, INC\",-15.49,984.51,,\nCHECK,03/02/2026,CHECK 1030,-30.00,954.51,1030,\n\
        DEBIT,03/03/2026,\"PAPER, INC\",-15.49, ,,\n";
    let mut options = keyed("posting date");
    options.further_keys.push("description".into());
    assert_eq!(picked(text, &options, "amount check_or_slip"), ["-15.49|", "-30.00|1030", "-15.49|"]);
}

#[test]
fn american_bank_statement_below_a_table_of_balances() {
    let text = "Description,,Summary Amt.\nBeginning balance,,\"1,000.00\"\nTotal credits,,95.00\nEnding balance,,\"1,095.00\"\n\n\
        Date,Description,Amount,Running Bal.\n03/02/2026,Alder Cafe,95.00,\"1,095.00\"\n";
    assert_eq!(picked(text, &keyed("date"), "amount"), ["95.00"]);
    assert_says(&refusal(text, &keyed("description")), "--header-row 6");
}

#[test]
fn paypal_activity_with_a_byte_order_mark_and_every_cell_in_quotes() {
    let text = "\u{feff}\"Date\",\"Name\",\"Gross\",\"Transaction ID\",\"Phone\"\n\
        \"02/03/2026\",\"Alder Cafe\",\"1,095.00\",\"1E234567AB901234C\",\"'+15550100\"\n\
        \"03/03/2026\",\"\",\"1,095.00\",\"9XY87654ZW321098K\",\"\"\n";
    let expected = ["1E234567AB901234C|1095.00|+15550100", "9XY87654ZW321098K|1095.00|"];
    assert_eq!(picked(text, &typed("transaction id", &["gross:decimal"]), "transaction_id gross phone"), expected);
}

#[test]
fn salesforce_report_with_lines_of_small_print() {
    let text = "\"Opportunity ID\",\"Account Name\",\"Amount\"\n\"006A00001\",\"Alder Cafe\",\"95.00\"\n\
        \"006A00002\",\"Birch Inn\",\"60.00\"\n\n\n\"Won deals\"\n\"Copyright 2000-2026 Example, Inc.\"\n\
        \"Not to be passed on\"\n\"Generated By:  Jo Lee  4/1/2026 9:14 AM\"\n\"Tern\"\n";
    for key in ["opportunity id", "account name"] {
        assert_eq!(picked(text, &grouped(key), "amount"), ["95.00", "60.00"]);
    }
}

#[test]
fn salesforce_formatted_report_with_a_sum_and_a_count() {
    let sheet = "|Won deals\n|As of 2026-04-01\n\n|Account Name||Stage|Amount\n|Alder Cafe||Won|95@0.00\n|Birch Inn||Won|60@0.00\n\
        |Total|Sum||155@0.00\n||Count|2@0\n\n|Not to be passed on\n|Copyright 2000-2026 Example, Inc.";
    assert_eq!(picked(single(sheet), &grouped("account name"), "amount"), ["95.00", "60.00"]);
}

#[test]
fn shopify_orders_sorted_by_item() {
    let text = "Name,Currency,Total,Lineitem name,Lineitem price,Billing Zip\n#1001,,,Caddy,15.00,\n\
        #1002,EUR,15.00,Caddy,15.00,'01067\n#1001,USD,45.00,Teapot,30.00,'02134\n";
    assert_eq!(picked(text, &grouped("name"), "currency total billing_zip"), ["USD|45.00|02134", "EUR|15.00|01067"]);
}

#[test]
fn excel_pivot_table_in_french() {
    let text = "Somme de Montant;;\nClient;Facture;Total\nAulne;F-41;1 200,00\nAulne;F-43;50,00\nTotal Aulne;;1 250,00\n\
        Bouleau;F-42;60,00\nTotal Bouleau;;60,00\nTotal général;;1 310,00\n";
    assert_eq!(picked(text, &keyed("facture"), "facture"), ["F-41", "F-43", "F-42"]);
    assert_eq!(picked(text, &grouped("client"), "client lines"), ["Aulne|2", "Bouleau|1"]);
}
