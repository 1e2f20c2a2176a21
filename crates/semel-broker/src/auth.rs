//! Tokens, compared in constant time.

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// The tokens that a broker accepts. Only digests are kept, so a comparison reveals not even a length.
pub(crate) struct Tokens(Vec<[u8; 32]>);

impl Tokens {
    pub(crate) fn new(tokens: &[String]) -> Self {
        Self(tokens.iter().map(|token| Sha256::digest(token).into()).collect())
    }

    /// Whether clients must authenticate.
    pub(crate) fn required(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether `offered` is one of the tokens. With none configured, nothing is.
    pub(crate) fn accept(&self, offered: &str) -> bool {
        let offered: [u8; 32] = Sha256::digest(offered).into();
        self.0.iter().fold(Choice::from(0), |found, token| found | token.ct_eq(&offered)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_token_is_accepted() {
        let tokens = Tokens::new(&["first".into(), "second".into()]);
        assert!(tokens.accept("first") && tokens.accept("second"));
        for wrong in ["", "firs", "first ", "First", "firstsecond"] {
            assert!(!tokens.accept(wrong), "{wrong:?}");
        }
        assert!(!Tokens::new(&[]).accept(""));
    }
}
