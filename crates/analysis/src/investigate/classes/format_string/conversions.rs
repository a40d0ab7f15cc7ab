//! The conversions of a `printf` format (printf(3)).

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Conversion {
    /// As written, such as `%08x`.
    pub text: String,
    /// The argument that it takes, counted from 1.
    pub argument: u32,
    /// The same among the integers and pointers alone, which are passed apart from the floats.
    #[serde(skip)]
    pub integer_argument: Option<u32>,
}

impl Conversion {
    /// Whether it is a `%n`.
    pub fn writes(&self) -> bool {
        self.text.ends_with('n')
    }
}

pub fn conversions(format: &[u8]) -> Vec<Conversion> {
    let (mut found, mut rest) = (Vec::new(), format);
    let (mut arguments, mut integers) = (0, 0);
    while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
        let body = &rest[start + 1..];
        let Some(end) = body.iter().position(|byte| !b"0123456789$#-+ 'I.*hlLqjzZt".contains(byte)) else {
            break;
        };
        let (modifiers, letter) = (String::from_utf8_lossy(&body[..end]), body[end]);
        rest = &body[end + 1..];
        let is_integer = b"diouxXbBcspnCS".contains(&letter);
        if !is_integer && !b"eEfFgGaA".contains(&letter) {
            continue;
        }
        let position = modifiers.split_once('$').and_then(|(digits, _)| digits.parse::<u32>().ok());
        if position.is_none() {
            let stars = modifiers.matches('*').count() as u32;
            arguments += stars + 1;
            integers += stars + u32::from(is_integer);
        }
        let floats =
            found.iter().filter(|earlier: &&Conversion| earlier.integer_argument.is_none()).count() as u32;
        found.push(Conversion {
            text: format!("%{modifiers}{}", char::from(letter)),
            argument: position.unwrap_or(arguments),
            integer_argument: is_integer
                .then(|| position.map_or(integers, |position| position.saturating_sub(floats))),
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_know_their_arguments() {
        let found = conversions(b"100%% %m %.2f %*s %9$hhn %");
        let found: Vec<_> = found.iter().map(|c| (c.text.as_str(), c.argument, c.integer_argument)).collect();
        assert_eq!(found, [("%.2f", 1, None), ("%*s", 3, Some(2)), ("%9$hhn", 9, Some(8))]);
    }
}
