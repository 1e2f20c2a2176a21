use std::fmt;

/// A value that cannot be sent, or that does not fit the type it is read as. The message starts with its place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PayloadError {
    path: String,
    problem: String,
}

impl PayloadError {
    pub(super) fn new(problem: impl fmt::Display) -> Self {
        Self { path: String::new(), problem: problem.to_string() }
    }

    pub(super) fn in_field(self, key: &str) -> Self {
        self.within(format_args!(".{key}"))
    }

    pub(super) fn in_item(self, index: usize) -> Self {
        self.within(format_args!("[{index}]"))
    }

    fn within(self, step: fmt::Arguments<'_>) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }
}

impl fmt::Display for PayloadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.strip_prefix('.').unwrap_or(&self.path) {
            "" => f.write_str(&self.problem),
            path => write!(f, "{path}: {}", self.problem),
        }
    }
}

impl std::error::Error for PayloadError {}

impl serde::ser::Error for PayloadError {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::new(problem)
    }
}

impl serde::de::Error for PayloadError {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::new(problem)
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let likeness = |name: &str| strsim::jaro_winkler(&field.to_lowercase(), &name.to_lowercase());
        match expected.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(nearest) if likeness(nearest) > 0.8 => {
                Self::new(format_args!("unknown key; did you mean `{nearest}`?"))
            }
            _ => Self::new(format_args!("unknown key; the known ones are {}", expected.join(", "))),
        }
    }
}
