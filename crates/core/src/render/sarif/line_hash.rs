//! `primaryLocationLineHash`, by which code scanning follows an alert when its line moves.
//!
//! GitHub's upload action computes it too, and warns if ours differs. It is a polynomial hash of the
//! first 100 UTF-16 units from the start of the line on, without blanks, and then which of the file's
//! lines with that hash this one is.

const WINDOW: usize = 100;
const BASE: u64 = 37;
const END_OF_FILE: u16 = 0xffff;

/// None if there is no such line. They count from 1.
pub fn of(source: &[u8], line: u32) -> Option<String> {
    let text =
        String::from_utf8_lossy(source).replace("\r\n", "\n").replace('\r', "\n").replace([' ', '\t'], "");
    let units: Vec<u16> = text.encode_utf16().chain([END_OF_FILE]).collect();
    let hash_from = |start: usize| {
        let window = units[start..].iter().chain(std::iter::repeat(&0)).take(WINDOW);
        window.fold(0u64, |hash, &unit| hash.wrapping_mul(BASE).wrapping_add(unit.into()))
    };
    let starts = (0..units.len()).filter(|&at| at == 0 || units[at - 1] == u16::from(b'\n'));
    let hashes: Vec<_> = starts.take(line as usize).map(hash_from).collect();
    let own = hashes.get(line.checked_sub(1)? as usize)?;
    Some(format!("{own:x}:{}", hashes.iter().filter(|&hash| hash == own).count()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ignores_blanks_line_ends_and_earlier_lines_and_numbers_twins() {
        let plain = of(b"free(p);\n*p = 1;\n", 1).unwrap();
        assert_eq!(plain, "959d78684a995988:1");
        assert_eq!(of(b"// New.\r\n\tfree( p );\r*p=1;\r\n", 2).unwrap(), plain);
        assert_eq!(of(b"one\n", 3), None);

        let twins = "step();\n".repeat(40);
        let [first, third] = [1, 3].map(|line| of(twins.as_bytes(), line).unwrap());
        assert_eq!(first.replace(":1", ":3"), third);
    }
}
