//! The order of documents in print batches. No I/O.

use std::cmp::Ordering;

/// Sorts stably by each of `width` values in turn, with empty ones last.
///
/// A column of whole numbers is sorted by size. One with a leading zero anywhere holds codes, and is sorted as text.
pub(super) fn sort<T>(items: &mut [T], width: usize, values: impl Fn(&T) -> &[String]) {
    let is_number =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && (text.len() < 2 || !text.starts_with('0'));
    let is_numeric: Vec<_> =
        (0..width).map(|column| items.iter().all(|item| is_number(&values(item)[column]))).collect();
    let compare = |((one, other), is_numeric): ((&String, &String), &bool)| {
        let by_size = if *is_numeric { one.len().cmp(&other.len()) } else { Ordering::Equal };
        let letters = |text: &'_ String| text.to_lowercase();
        one.is_empty().cmp(&other.is_empty()).then(by_size).then_with(|| letters(one).cmp(&letters(other)))
    };
    items.sort_by(|one, other| {
        values(one)
            .iter()
            .zip(values(other))
            .zip(&is_numeric)
            .map(compare)
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    });
}

#[cfg(test)]
mod tests {
    fn sorted(rows: &str) -> String {
        let mut rows: Vec<Vec<String>> =
            rows.split(' ').map(|row| row.split('/').map(String::from).collect()).collect();
        super::sort(&mut rows, 2, |row| row);
        rows.iter().map(|row| row.join("/")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn postcodes_are_text_and_counts_are_numbers() {
        assert_eq!(sorted("80331/1 1010/1 /1 01067/10 01067/9 09111/1"), "01067/9 01067/10 09111/1 1010/1 80331/1 /1");
        assert_eq!(sorted("b/2 A/ a/10 B/1 a/2"), "a/2 a/10 A/ B/1 b/2");
    }
}
