//! Compiles patterns of every kind, good and bad, and searches, splits and replaces with them.

use regex_lite::{Regex, RegexBuilder};

fn main() {
    let searches: [(&str, &str, &[&str]); 9] = [
        (r"\b[a-z]+ing\b", "sing a ringing song", &["sing", "ringing"]),
        (r"(?i)tide|rope|[[:digit:]]{2,3}", "Tide 1 ROPE 1234", &["Tide", "ROPE", "123"]),
        (r"(?m)^\w+?$", "one\ntwo three\nfour", &["one", "four"]),
        (r"[^\s\d,-]+", "båt, 12 €uro-x", &["båt", "€uro", "x"]),
        (r"a*", "båa", &["", "", "a"]),
        ("(?x) \\x41 \\u{e5}? # a comment\n (?: b | c ){2,}", "Abc Aåccb Ab", &["Abc", "Aåccb"]),
        (r"(?s)<.*?>", "<a\n> <>", &["<a\n>", "<>"]),
        (r"(|x)(y?){3}\.\B", "xyy. z.z", &["xyy."]),
        (r"\b{start}[]a-cb-f]{3}\b{end}", "abf abfa", &["abf"]),
    ];
    for (pattern, text, expected) in searches {
        let regex = Regex::new(pattern).unwrap();
        let found: Vec<_> = regex.find_iter(text).map(|found| found.as_str()).collect();
        assert_eq!(found, expected, "{pattern}");
        assert!(regex.is_match(text));
    }

    let date = Regex::new(r"(?<year>\d{4})-(?P<month>\d\d)(-(\d\d))?").unwrap();
    let text = format!("{}from 1999-12-31 to 2004-02", "é ".repeat(90));
    let dates: Vec<_> = date.captures_iter(&text).collect();
    assert_eq!((&dates[0]["year"], &dates[0][4], &dates[1]["month"]), ("1999", "31", "02"));
    assert!(dates[1].get(3).is_none() && dates[1].iter().count() == 5);
    assert_eq!(date.capture_names().flatten().collect::<Vec<_>>(), ["year", "month"]);
    assert_eq!(date.replace_all(&text[270..], "${month}/$year$$ $4"), "from 12/1999$ 31 to 02/2004$ ");
    assert_eq!(date.replacen(&text[270..], 1, "then"), "from then to 2004-02");

    let comma = RegexBuilder::new(r"\s*(,|AND)\s*").case_insensitive(true).build().unwrap();
    assert_eq!(comma.split("a , b and c,").collect::<Vec<_>>(), ["a", "b", "c", ""]);
    assert_eq!(comma.splitn("a,b,c", 2).collect::<Vec<_>>(), ["a", "b,c"]);
    let long = "ab+".repeat(90);
    assert_eq!(Regex::new(&format!("^{}", regex_lite::escape(&long))).unwrap().find(&long).unwrap().end(), 270);

    for bad in ["(a", "a)", "[z-a]", "a{3,1}", "*", r"\", "(?<n>a)(?<n>b)", "(?z)", r"\x{110000}", "[a", "(?<", "a{"] {
        assert!(Regex::new(bad).is_err(), "{bad}");
    }
}
