//! The last pass over a frame, which fits it to what the terminal can show.

use ratatui::buffer::Buffer;
use ratatui::style::Color;

use super::text;

/// What the terminal can show.
#[derive(Clone, Copy, Debug)]
pub struct TerminalFeatures {
    pub unicode: bool,
    pub true_colour: bool,
}

/// Panes clean their own text; checking again here means that forgetting to is never harmful.
pub fn apply(buffer: &mut Buffer, capabilities: TerminalFeatures) {
    for cell in &mut buffer.content {
        let first = cell.symbol().chars().next().unwrap_or(' ');
        if cell.symbol().chars().any(text::is_unsafe) {
            cell.set_char('?');
        } else if !capabilities.unicode && !cell.symbol().is_ascii() {
            cell.set_char(ascii(first));
        }
        if !capabilities.true_colour {
            cell.fg = indexed(cell.fg);
            cell.bg = indexed(cell.bg);
        }
    }
}

fn ascii(symbol: char) -> char {
    match symbol {
        _ if symbol.is_ascii() => symbol,
        '─' | '╌' | '–' | '—' | '▾' => '-',
        '━' => '=',
        '═' => '#',
        '│' | '┃' | '┊' | '▏' => '|',
        '┣' => '[',
        '┫' => ']',
        '\u{2500}'..='\u{257f}' => '+',
        '▁' | '▂' => '_',
        '▃' | '▄' | '▅' | '░' => ':',
        '\u{2580}'..='\u{259f}' => '#',
        '▶' | '→' | '›' | '»' => '>',
        '◀' | '←' | '‹' | '«' => '<',
        '▲' | '↑' => '^',
        '▼' | '↓' => 'v',
        '“' | '”' => '"',
        '●' | '•' | '◐' | '◓' | '◑' | '◒' => '*',
        '○' => 'o',
        '◆' => '@',
        '×' | '✗' => 'x',
        '✓' | '▸' => '+',
        '·' => '.',
        '…' => '~',
        _ => '?',
    }
}

/// The nearest of xterm's 256 colours: one of its 6×6×6 cube, or of its 24 greys.
fn indexed(colour: Color) -> Color {
    const LEVELS: [i32; 6] = [0, 95, 135, 175, 215, 255];
    let Color::Rgb(r, g, b) = colour else { return colour };
    let wanted = [r, g, b].map(i32::from);
    let distance = |to: [i32; 3]| wanted.iter().zip(to).map(|(a, b)| (a - b).pow(2)).sum::<i32>();
    let cube = wanted.map(|level| if level < 48 { 0 } else { ((level - 35) / 40).max(1) });
    let grey = ((wanted.iter().sum::<i32>() / 3 - 3) / 10).clamp(0, 23);
    if distance([8 + 10 * grey; 3]) < distance(cube.map(|step| LEVELS[step as usize])) {
        Color::Indexed(232 + grey as u8)
    } else {
        Color::Indexed((16 + 36 * cube[0] + 6 * cube[1] + cube[2]) as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn true_colours_become_their_nearest_indexed_ones() {
        assert_eq!(indexed(Color::Rgb(255, 0, 0)), Color::Indexed(196));
        assert_eq!(indexed(Color::Rgb(95, 135, 175)), Color::Indexed(67));
        assert_eq!(indexed(Color::Rgb(20, 22, 31)), Color::Indexed(234));
        assert_eq!(indexed(Color::Cyan), Color::Cyan);
    }
}
