//! A run's cost estimate, read from the JSON of Infracost or OpenInfraQuote.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

/// Infracost's JSON for a few thousand resources has about 10 MB.
pub const MAX_BYTES: usize = 64 << 20;
/// A larger amount is a mistake, and would not keep its cents in a float.
const MAX_AMOUNT: f64 = 1e13;

/// The amounts are monthly, and in hundredths of the currency.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CostEstimate {
    pub prior: i64,
    pub proposed: i64,
    /// A code of ISO 4217.
    pub currency: String,
    pub resources: u32,
    /// How many of the resources have a price.
    pub matched_resources: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    // Infracost writes these.
    currency: Option<String>,
    total_monthly_cost: Option<String>,
    past_total_monthly_cost: Option<String>,
    projects: Option<IgnoredAny>,
    summary: Option<Summary>,
    // OpenInfraQuote writes these.
    price: Option<Range>,
    #[serde(rename = "prev_price")]
    previous_price: Option<Range>,
    resources: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Summary {
    total_detected_resources: u32,
    total_supported_resources: u32,
}

#[derive(Deserialize)]
struct Range {
    max: f64,
}

fn hundredths(amount: f64) -> Result<i64, String> {
    let is_plausible = (0.0..MAX_AMOUNT).contains(&amount);
    is_plausible
        .then(|| (amount * 100.0).round() as i64)
        .ok_or_else(|| "A monthly cost is negative or too large.".into())
}

/// Infracost writes amounts as text, and `null` where nothing has a price.
fn parse_amount(text: Option<String>) -> Result<i64, String> {
    hundredths(text.map_or(Ok(0.0), |text| text.trim().parse()).map_err(|_| "A monthly cost is not a number.")?)
}

/// Formats hundredths as a number with two decimals.
pub fn decimal(amount: i64) -> String {
    format!("{}{}.{:02}", if amount < 0 { "-" } else { "" }, amount.unsigned_abs() / 100, amount.unsigned_abs() % 100)
}

impl CostEstimate {
    /// Of OpenInfraQuote's ranges, it takes the upper ends. The errors quote nothing, since the file may hold secrets.
    pub fn read(json: &str) -> Result<Self, String> {
        const SHAPES: &str = "Give the output of `infracost breakdown --format json` or of `oiq price --format json`.";
        let file: File = serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|error| {
            format!("It cannot be read at line {}, column {}. {SHAPES}", error.line(), error.column())
        })?;
        if let Some(price) = file.price {
            let (prior, proposed) = (hundredths(file.previous_price.map_or(0.0, |it| it.max))?, hundredths(price.max)?);
            let resources = file.resources.unwrap_or_default().len() as u32;
            return Ok(Self { prior, proposed, currency: "USD".into(), resources, matched_resources: resources });
        } else if file.total_monthly_cost.is_none() && file.projects.is_none() {
            return Err(format!("It has no total. {SHAPES}"));
        }
        let summary = file.summary.unwrap_or_default();
        Self {
            prior: parse_amount(file.past_total_monthly_cost)?,
            proposed: parse_amount(file.total_monthly_cost)?,
            currency: file.currency.map_or("USD".into(), |code| code.trim().to_uppercase()),
            resources: summary.total_detected_resources.max(summary.total_supported_resources),
            matched_resources: summary.total_supported_resources,
        }
        .checked()
    }

    /// A server calls this too, since the estimate goes into comments and comes from an executor.
    pub fn checked(self) -> Result<Self, String> {
        if self.currency.len() != 3 || !self.currency.bytes().all(|letter| letter.is_ascii_uppercase()) {
            return Err("The currency is not a code such as USD.".into());
        }
        [self.prior, self.proposed].iter().try_for_each(|&amount| hundredths(amount as f64 / 100.0).map(drop))?;
        Ok(Self { matched_resources: self.matched_resources.min(self.resources), ..self })
    }

    pub fn delta(&self) -> i64 {
        self.proposed - self.prior
    }

    /// For example, `120.00 USD a month (+15.50)`.
    pub fn summary(&self) -> String {
        let sign = if self.delta() < 0 { "" } else { "+" };
        format!("{} {} a month ({sign}{})", decimal(self.proposed), self.currency, decimal(self.delta()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn both_tools_are_read_and_anything_else_is_refused_without_being_quoted() {
        let infracost = "\u{feff}{\"currency\": \"eur\", \"totalMonthlyCost\": \"7.499\", \"pastTotalMonthlyCost\": \"10\",\r\n\
                         \"summary\": {\"totalDetectedResources\": 3, \"totalSupportedResources\": 2}}";
        let read = CostEstimate::read(infracost).unwrap();
        assert_eq!((read.summary(), read.matched_resources, read.resources), ("7.50 EUR a month (-2.50)".into(), 2, 3));
        let oiq = r#"{"prev_price": {"min": 0, "max": 1}, "price": {"min": 2, "max": 3.5}, "resources": [{}]}"#;
        assert_eq!(CostEstimate::read(oiq).unwrap().summary(), "3.50 USD a month (+2.50)");
        let free = r#"{"projects": [], "totalMonthlyCost": null}"#;
        assert_eq!(CostEstimate::read(free).unwrap().summary(), "0.00 USD a month (+0.00)");

        for wrong in
            ["{}", "hush", r#"{"totalMonthlyCost": "hush"}"#, r#"{"totalMonthlyCost": "NaN"}"#, r#"{"price": "hush"}"#]
        {
            assert!(!CostEstimate::read(wrong).unwrap_err().contains("hush"), "{wrong}");
        }
        assert!(CostEstimate::read(r#"{"totalMonthlyCost": "1", "currency": "<b>"}"#).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_amount_keeps_its_cents(amount in 0..1_000_000_000_000i64) {
            prop_assert_eq!(parse_amount(Some(decimal(amount))), Ok(amount));
        }
    }
}
