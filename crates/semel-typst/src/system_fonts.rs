//! Names a font on this machine that has a missing character. It is only ever asked after a document has failed.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, PoisonError};

use fontdb::{Database, Source, Style, Weight};
use rustybuzz::ttf_parser::Face;

/// A file with a regular face for `character`, or else with any.
pub(crate) fn file_with(character: char) -> Option<PathBuf> {
    static ANSWERS: LazyLock<Mutex<HashMap<char, Option<PathBuf>>>> = LazyLock::new(Mutex::default);
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    answers.entry(character).or_insert_with(|| search(character)).clone()
}

fn search(character: char) -> Option<PathBuf> {
    static SYSTEM: LazyLock<Database> = LazyLock::new(|| {
        let mut database = Database::new();
        database.load_system_fonts();
        database
    });
    // macOS has a font that shows a box for every character.
    let faces = SYSTEM.faces().filter(|face| !face.post_script_name.contains("LastResort"));
    let mut faces: Vec<_> = faces
        .filter_map(|face| match &face.source {
            Source::File(path) => Some((face.style != Style::Normal || face.weight != Weight::NORMAL, path, face.id)),
            _ => None,
        })
        .collect();
    faces.sort();
    let has_it = |data: &[u8], index| Face::parse(data, index).is_ok_and(|face| face.glyph_index(character).is_some());
    faces.into_iter().find(|&(.., id)| SYSTEM.with_face_data(id, has_it) == Some(true)).map(|(_, path, _)| path.clone())
}
