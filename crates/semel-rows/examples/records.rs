//! Prints the records of a file as JSON Lines, and its rejects to standard error.
//!
//! ```text
//! cargo run -p semel-rows --example records -- FILE key=NAME [OPTION]...
//! ```
//!
//! An option is `group`, `visible-rows`, `header-row=N`, `sheet=NAME`, `encoding=NAME`, `column=NAME:TYPE`,
//! `key=NAME`, `same=NAME`, `ignore=NAME` or `keep=TEXT`. `count` prints only how many records there are.

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use semel_rows::{Item, Options, Rows};

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("name a file")?;
    let (mut options, mut only_count) = (Options::default(), false);
    for argument in arguments {
        match argument.split_once('=').unwrap_or((&argument, "")) {
            ("key", name) if options.key.is_some() => options.further_keys.push(name.into()),
            ("key", name) => options.key = Some(name.into()),
            ("column", column) => options.columns.push(column.parse()?),
            ("same", name) => options.same.push(name.into()),
            ("ignore", name) => options.ignore.push(name.into()),
            ("keep", text) => options.keep.push(text.into()),
            ("sheet", name) => options.sheet = Some(name.into()),
            ("encoding", name) => options.encoding = Some(name.into()),
            ("header-row", line) => options.header_row = Some(line.parse()?),
            ("visible-rows", "") => options.visible_rows = true,
            ("group", "") => options.group = true,
            ("count", "") => only_count = true,
            _ => return Err(format!("unknown argument {argument}").into()),
        }
    }

    let rows = Rows::open(path, &options)?;
    let progress = rows.progress();
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut records, mut rejects) = (0_u64, 0_u64);
    for item in rows {
        match item? {
            Item::Record(record) => {
                records += 1;
                if !only_count {
                    writeln!(out, "{}", record.data)?;
                }
            }
            Item::Reject(reject) => {
                rejects += 1;
                eprintln!("line {}: {}: {}", reject.line, reject.code, reject.cause);
            }
        }
    }
    if only_count {
        writeln!(out, "{records}")?;
    }
    out.flush()?;
    progress.notes().iter().for_each(|note| eprintln!("note: {note}"));
    Ok(ExitCode::from(u8::from(rejects > 0)))
}
