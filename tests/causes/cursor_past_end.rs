//! Skipping an escape moves the cursor without looking at the length.

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl Scanner<'_> {
    fn is_done(&self) -> bool {
        self.at == self.text.len()
    }

    fn next(&mut self) -> u8 {
        self.at += 1;
        self.text[self.at - 1]
    }

    fn skip_escape(&mut self) {
        self.at += 2; // MISTAKE
    }
}

fn count_words(text: &str) -> usize {
    let (mut scanner, mut words) = (Scanner { text: text.as_bytes(), at: 0 }, 0);
    while !scanner.is_done() {
        match scanner.next() {
            b'%' => scanner.skip_escape(),
            b' ' => words += 1,
            _ => {}
        }
    }
    words
}

fn main() {
    for text in ["one two three four five six seven eight nine ten", "a%20b c", "up to 100%"] {
        println!("{}", count_words(std::hint::black_box(text)));
    }
}
