use std::fmt;
use std::str::FromStr;

use en16931::{Profile, profiles};
use en16931_formats::Syntax;
use serde::{Deserialize, Serialize};

/// A kind of electronic invoice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "&'static str", try_from = "String")]
#[non_exhaustive]
pub enum Format {
    /// Factur-X, which Germany calls ZUGFeRD, in the EN 16931 profile: CII that is embedded in the PDF.
    FacturX,
    /// XRechnung 3.0, in UBL.
    XRechnung,
    /// Peppol BIS Billing 3.0, in UBL.
    Peppol,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[Self::FacturX, Self::XRechnung, Self::Peppol];

    /// The name under which it is chosen and stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::FacturX => "factur-x",
            Self::XRechnung => "xrechnung",
            Self::Peppol => "peppol",
        }
    }

    /// Whether the XML belongs inside the PDF, and not beside it.
    pub fn is_embedded(self) -> bool {
        self == Self::FacturX
    }

    pub(crate) fn profile(self) -> &'static Profile {
        match self {
            Self::FacturX => &profiles::EN16931,
            Self::XRechnung => &profiles::XRECHNUNG,
            Self::Peppol => &profiles::PEPPOL_BIS_3,
        }
    }

    pub(crate) fn syntax(self) -> Syntax {
        match self {
            Self::FacturX => Syntax::Cii,
            Self::XRechnung | Self::Peppol => Syntax::Ubl,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = UnknownFormat;

    /// Reads a name in any letter case, and `zugferd` as `factur-x`.
    fn from_str(name: &str) -> Result<Self, UnknownFormat> {
        match name.to_ascii_lowercase().replace('-', "").as_str() {
            "facturx" | "zugferd" => Ok(Self::FacturX),
            "xrechnung" => Ok(Self::XRechnung),
            "peppol" => Ok(Self::Peppol),
            _ => Err(UnknownFormat(name.to_owned())),
        }
    }
}

impl TryFrom<String> for Format {
    type Error = UnknownFormat;

    fn try_from(name: String) -> Result<Self, UnknownFormat> {
        name.parse()
    }
}

impl From<Format> for &'static str {
    fn from(format: Format) -> Self {
        format.name()
    }
}

/// A name that is not that of a [`Format`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a kind of e-invoice; the kinds are factur-x, xrechnung and peppol")]
pub struct UnknownFormat(String);
