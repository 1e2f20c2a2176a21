use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

/// A file of these objects, numbered from 1. The first is the catalog.
pub(crate) fn pdf_of(objects: &[&str], trailer: &str) -> Vec<u8> {
    let (mut file, size) = (String::from("%PDF-1.7\n"), objects.len() + 1);
    let mut index = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (object, number) in objects.iter().zip(1..) {
        index += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{index}trailer\n<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{}\n%%EOF", file.len()).into()
}

pub(crate) fn stream(entries: &str, data: &str) -> String {
    format!("<<{entries}/Length {}>>\nstream\n{data}\nendstream", data.len())
}

/// One tagged page that inherits its size, with a logo and a link to a named place.
pub(crate) fn letter(text: &str) -> Vec<u8> {
    let objects = [
        "<</Type/Catalog/Pages 2 0 R/StructTreeRoot 7 0 R\
         /Names<</Dests<</Kids[<</Names[(top)<</D[3 0 R/Fit]>>]>>]>>>>>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]/MediaBox[0 0 200.123456789 100]/Rotate 90\
         /Resources<</XObject<</a 5 0 R>>>>>>",
        "<</Type/Page/Parent 2 0 R/Contents 4 0 R/StructParents 0/Annots[6 0 R]>>",
        &stream("", &format!("% {text}\n/a Do")),
        &stream("/Subtype/Image/Width 4/Height 1/BitsPerComponent 8/ColorSpace/DeviceGray", "LOGO"),
        "<</Type/Annot/Subtype/Link/Rect[0 0 9 9]/StructParent 1/A<</S/GoTo/D(top)/SD[8 0 R/Fit]>>>>",
        "<</Type/StructTreeRoot/K 8 0 R>>",
        "<</Type/StructElem/S/P/P 7 0 R/Pg 3 0 R/Alt(a secret)>>",
    ];
    pdf_of(&objects, "")
}

/// One page whose metadata has this description, with more entries in its catalog and more objects from number 5.
pub(crate) fn described(description: &str, catalog: &str, rest: &[&str]) -> Vec<u8> {
    let xmp = format!(
        r#"<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:id="http://www.aiim.org/pdfa/ns/id/">
        {description}</rdf:RDF>"#
    );
    let objects = [
        &format!("<</Type/Catalog/Pages 2 0 R/Metadata 4 0 R{catalog}>>"),
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]/Resources<<>>>>",
        &stream("", &xmp),
    ];
    pdf_of(&[&objects, rest].concat(), "/ID[(first)(first)]")
}

pub(crate) fn count(bytes: &[u8], text: &str) -> usize {
    memchr::memmem::find_iter(bytes, text).count()
}

/// Spoils a file without moving anything in it.
pub(crate) fn replace(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let (at, mut bytes) = (memchr::memmem::rfind(bytes, old.as_bytes()).expect(old), bytes.to_vec());
    bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    bytes
}

/// Copies of a file with a few bytes changed or the end cut off.
pub(crate) fn damaged(file: &[u8], copies: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..copies).map(|seed| {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), file.to_vec());
        for _ in 0..random.u8(1..4) {
            bytes[random.usize(..file.len())] = *random.choice(b"0123456789 /<>[]()R\\#%-\xFF").unwrap();
        }
        bytes.truncate(random.usize(..file.len() * 10));
        bytes
    })
}

const REQUEST: &str = "openssl req -x509 -config /dev/null -noenc -days 2 -addext subjectKeyIdentifier=hash";
pub(crate) const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
pub(crate) const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";
pub(crate) const SIGNS: &str = "-addext keyUsage=digitalSignature,nonRepudiation";

/// A folder in which outside programs run.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Makes `root.pem`, and an authority `ca` under it.
    pub(crate) fn with_authority() -> Self {
        let folder = Self::new();
        let authority = "-addext basicConstraints=critical,CA:true -addext keyUsage=keyCertSign";
        folder.run(&format!("{REQUEST} -newkey {P256} -subj /CN=Root -keyout root.key -out root.pem {authority}"));
        folder.issue("ca", "root", P256, authority);
        folder
    }

    /// Makes `NAME.key` and `NAME.pem`.
    pub(crate) fn issue(&self, name: &str, issuer: &str, key: &str, extensions: &str) {
        let files = format!("-keyout {name}.key -out {name}.pem -CA {issuer}.pem -CAkey {issuer}.key");
        self.run(&format!("{REQUEST} -newkey {key} -subj /CN={name} {files} {extensions}"));
    }

    pub(crate) fn joined(&self, names: &str) -> Vec<u8> {
        names.split(' ').flat_map(|name| self.read(name)).collect()
    }

    fn outcome(&self, command: &mut Command) -> Result<String, String> {
        let output = command.current_dir(&self.0).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(said) } else { Err(said) }
    }

    /// Runs words that are separated by spaces.
    pub(crate) fn run(&self, line: &str) -> String {
        let mut words = line.split(' ');
        self.outcome(Command::new(words.next().unwrap()).args(words)).unwrap_or_else(|said| panic!("{line}: {said}"))
    }

    /// Runs one of the shared checkers.
    pub(crate) fn judge(&self, line: &str) -> Result<String, String> {
        let variable = |name| PathBuf::from(env::var_os(name).expect(name));
        let mut words = line.split(' ');
        let script = variable("SEMEL_TEST_SHARED").join(Path::new("tools/checkers")).join(words.next().unwrap());
        self.outcome(Command::new(variable("SEMEL_TEST_JUDGES_PYTHON")).arg(script).args(words))
    }

    /// Has Typst make a tagged document with a picture, a table and links, and keeps it as `name`.
    pub(crate) fn typeset(&self, name: &str, pages: u32, standard: &str) -> Vec<u8> {
        let source = format!(
            r#"#set document(title: "Invoice {name}", date: datetime(year: 2026, month: 3, day: 1))
            #set page(paper: "a6")
            #image(bytes(range(48)), format: (encoding: "rgb8", width: 4, height: 4), width: 2cm, alt: "Logo")
            = Invoice {name} <top>
            #table(columns: 2, table.header[Item][Price], [Bolts], [7.00])
            #link("https://example.com/pay")[Pay]
            #for _ in range(1, {pages}) [#pagebreak() More]
            #link(<top>)[Back]"#
        );
        self.write("source.typ", source);
        self.run(&format!("typst compile --ignore-system-fonts --pdf-standard {standard} source.typ {name}"));
        self.read(name)
    }
}
