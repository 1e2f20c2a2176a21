//! Money as each locale writes it, but never rounded.

use icu_decimal::provider::{DecimalDigitsV1, DecimalSymbolsV1};
use icu_experimental::dimension::currency::CurrencyType;
use icu_experimental::dimension::currency::formatter::CurrencyFormatter;
use icu_experimental::dimension::provider::currency::essentials::CurrencyEssentialsV1;
use icu_experimental::dimension::provider::currency::fractions::{
    CurrencyFractions, CurrencyFractionsV1, FractionInfo,
};
use icu_experimental::dimension::provider::currency::no_currency::CurrencyPatternsNoCurrencyV1;
use icu_experimental::dimension::provider::currency::symbols::{CurrencyDecimalSymbolsV1, CurrencySymbolsV1};
use icu_experimental::provider::Baked;
use icu_provider::prelude::*;
use typst::diag::{StrResult, bail};
use typst::ecow::eco_format;
use typst::foundations::{Decimal, Str, func};

use super::formats::{digits, no_data, parse_locale, printable_number};

/// Writes an amount with at least `places` decimal places, or else the currency's, and more where it has them.
#[func]
pub(super) fn money(value: Decimal, places: Option<u8>, currency: Str, unit: Str, locale: Str) -> StrResult<Str> {
    let currency = CurrencyType::try_from_str(&currency).map_err(|_| eco_format!("{currency} is no currency code"))?;
    let usual = DataProvider::<CurrencyFractionsV1>::load(&Baked, DataRequest::default()).map_err(no_data)?;
    let amount = digits(value, places.unwrap_or(usual.payload.get().resolve(currency).digits))?;
    let data = WithPlaces(amount.absolute.magnitude_range().start().unsigned_abs() as u8);
    let (locale, options) = (parse_locale(&locale)?.into(), Default::default());
    let formatter = match unit.as_str() {
        "symbol" => CurrencyFormatter::try_new_symbol_unstable(&data, locale, currency, options),
        "code" => CurrencyFormatter::try_new_code_unstable(&data, locale, currency, options),
        "none" => CurrencyFormatter::try_new_no_currency_unstable(&data, locale, currency, options),
        other => bail!("money has no unit {other:?}"),
    };
    Ok(printable_number(formatter.map_err(no_data)?.format_fixed_decimal(&amount)))
}

/// ICU rounds to a currency's decimal places. This is its data, but with so many places for every currency.
struct WithPlaces(u8);

impl DataProvider<CurrencyFractionsV1> for WithPlaces {
    fn load(&self, _: DataRequest) -> Result<DataResponse<CurrencyFractionsV1>, DataError> {
        let default = FractionInfo { digits: self.0, ..FractionInfo::default() };
        let payload = DataPayload::from_owned(CurrencyFractions { fractions: Default::default(), default });
        Ok(DataResponse { metadata: Default::default(), payload })
    }
}

macro_rules! unchanged {
    ($source:expr => $($marker:ty),*) => {$(
        impl DataProvider<$marker> for WithPlaces {
            fn load(&self, mut request: DataRequest) -> Result<DataResponse<$marker>, DataError> {
                // A debug build would print a line for each currency that has no symbol.
                request.metadata.silent = true;
                $source.load(request)
            }
        }
    )*};
}

unchanged!(Baked => CurrencyDecimalSymbolsV1, CurrencyEssentialsV1, CurrencyPatternsNoCurrencyV1, CurrencySymbolsV1);
unchanged!(icu_decimal::provider::Baked => DecimalDigitsV1, DecimalSymbolsV1);
