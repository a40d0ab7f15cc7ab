fn twice(n: u32) -> u32 {
    n + 2
}

fn first(rows: &[u32]) -> u32 {
    rows[0] // indexed
}

#[test]
#[should_panic]
fn a_is_meant_to_panic() {
    first(&[]);
}

#[test]
fn doubles() {
    assert_eq!(twice(2), 4);
    assert_eq!(twice(5), 10); // checked
}

#[test]
fn has_a_first() {
    first(&[]);
}

#[test]
fn parses() -> Result<(), std::num::ParseIntError> {
    "x".parse::<u32>()?; // returned
    Ok(())
}

#[test]
fn passes_last() {
    assert!(std::panic::catch_unwind(|| first(&[])).is_err());
}
