//! Makes the pictures in assets/ by running the demo in a pseudo-terminal and pressing keys.
//!
//!     cargo build && cargo run --example pictures

use std::error::Error;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use vt100::{Cell, Color, Parser, Screen};

const COLUMNS: u16 = 120;
const ROWS: u16 = 38;
/// A cell's width and height, and the margin, in pixels.
const CELL: (u16, u16) = (8, 18);
const MARGIN: u16 = 10;
const BACKGROUND: &str = "#14161f";

/// The keys to press for each frame of the tour, and the seconds for which it shows.
const TOUR: [(&str, f32); 11] = [
    ("", 4.0),
    ("\x1b[F", 2.0),
    ("1", 2.5),
    ("N", 1.0),
    (">", 0.6),
    (">", 0.6),
    ("\x1b[F", 1.5),
    (":find_last_write v->pixels", 2.0),
    ("\r", 2.5),
    ("\r", 2.5),
    ("?", 2.5),
];

fn main() -> Result<(), Box<dyn Error>> {
    let pty = native_pty_system().openpty(PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() })?;
    let home = tempfile::tempdir()?;
    let mut command = CommandBuilder::new(std::env::current_exe()?.with_file_name("../raconteur"));
    command.arg("demo");
    for name in ["RACONTEUR_TRACES", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"] {
        command.env(name, home.path().join(name));
    }
    for (name, value) in
        [("TERM", "xterm"), ("COLORTERM", "truecolor"), ("LC_ALL", "C.UTF-8"), ("NO_COLOR", "")]
    {
        command.env(name, value);
    }
    let mut child = pty.slave.spawn_command(command)?;
    let (mut reader, mut keyboard) = (pty.master.try_clone_reader()?, pty.master.take_writer()?);
    let (sender, output) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = [0; 1 << 16];
        while let Ok(count @ 1..) = reader.read(&mut bytes)
            && sender.send(bytes[..count].to_vec()).is_ok()
        {}
    });

    let mut parser = Parser::new(ROWS, COLUMNS, 0);
    while parser.screen().contents().is_empty() && child.try_wait()?.is_none() {
        settle(&mut parser, &output);
    }
    let mut frames = Vec::new();
    for (keys, seconds) in TOUR {
        keyboard.write_all(keys.as_bytes())?;
        settle(&mut parser, &output);
        if !parser.screen().contents().contains(" tick ") {
            return Err(format!("the demo is not running:\n{}", parser.screen().contents()).into());
        }
        frames.push((picture(parser.screen()), seconds));
    }
    keyboard.write_all(b"qq")?;
    child.wait()?;

    let assets = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
    std::fs::write(assets.join("screenshot.svg"), document(&frames[0].0))?;
    std::fs::write(assets.join("tour.svg"), document(&animation(&frames)))?;
    Ok(())
}

/// The UI draws a spinner for as long as it is busy, so silence means that it is done.
fn settle(parser: &mut Parser, output: &Receiver<Vec<u8>>) {
    while let Ok(bytes) = output.recv_timeout(Duration::from_secs(3)) {
        parser.process(&bytes);
    }
}

fn document(body: &str) -> String {
    let (width, height) = (COLUMNS * CELL.0 + 2 * MARGIN, ROWS * CELL.1 + 2 * MARGIN);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
         font-family='DejaVu Sans Mono,Menlo,Consolas,monospace' font-size='13.3' xml:space='preserve'>\n\
         <rect width='100%' height='100%' rx='8' fill='{BACKGROUND}'/>\n\
         <g transform='translate({MARGIN} {MARGIN})'>\n{body}</g></svg>\n"
    )
}

fn animation(frames: &[(String, f32)]) -> String {
    let total: f32 = frames.iter().map(|(_, seconds)| seconds).sum();
    let mut elapsed = 0.0;
    let shown_in_turn = |(frame, seconds): &(String, f32)| {
        let (from, to) = (elapsed / total, (elapsed + seconds) / total);
        elapsed += seconds;
        format!(
            "<g visibility='{}'><animate attributeName='visibility' values='hidden;visible;hidden' calcMode='discrete' \
             keyTimes='0;{from:.4};{to:.4}' dur='{total:.1}s' repeatCount='indefinite'/>\n{frame}</g>\n",
            if from == 0.0 { "visible" } else { "hidden" }
        )
    };
    frames.iter().map(shown_in_turn).collect()
}

fn picture(screen: &Screen) -> String {
    let (mut behind, mut before) = (String::new(), String::new());
    for row in 0..ROWS {
        let cells: Vec<(u16, &Cell)> =
            (0..COLUMNS).filter_map(|x| Some((x * CELL.0, screen.cell(row, x)?))).collect();
        let y = row * CELL.1;
        for run in cells.chunk_by(|a, b| colours(a.1).1 == colours(b.1).1) {
            let (x, width, fill) = (run[0].0, run.len() as u16 * CELL.0, colours(run[0].1).1);
            if fill != BACKGROUND {
                behind += &format!("<path d='M{x} {y}h{width}v{}h-{width}z' fill='{fill}'/>", CELL.1);
            }
        }
        let style = |cell: &Cell| (colours(cell).0, cell.bold(), cell.italic(), outline(cell, 0, 0, CELL.0));
        for run in cells.chunk_by(|a, b| style(a.1) == style(b.1)) {
            before += &drawn(run, y);
        }
        before += "\n";
    }
    behind + &before
}

/// One run of cells that look alike.
fn drawn(run: &[(u16, &Cell)], y: u16) -> String {
    let ((x, cell), fill) = (run[0], colours(run[0].1).0);
    if let Some(path) = outline(cell, x, y, run.len() as u16 * CELL.0) {
        return format!("<path d='{path}' fill='{fill}'/>");
    }
    let text: String =
        run.iter().map(|(_, cell)| if cell.has_contents() { cell.contents() } else { " " }).collect();
    let x = x + (text.len() - text.trim_start().len()) as u16 * CELL.0;
    let width = text.trim().chars().count() as u16 * CELL.0;
    let text = text.trim().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let weight = if cell.bold() { " font-weight='bold'" } else { "" };
    let slant = if cell.italic() { " font-style='italic'" } else { "" };
    match width {
        0 => String::new(),
        _ => format!(
            "<text x='{x}' y='{}' textLength='{width}' fill='{fill}'{weight}{slant}>{text}</text>",
            y + 14
        ),
    }
}

/// Lines and blocks are drawn as shapes, since fonts leave gaps between them.
fn outline(cell: &Cell, x: u16, y: u16, width: u16) -> Option<String> {
    let symbol = cell.contents().chars().next()?;
    let rectangle = |x: u16, y: u16, width: u16, height: u16| format!("M{x} {y}h{width}v{height}h-{width}z");
    if ('▁'..='█').contains(&symbol) {
        let height = (symbol as u16 - '▀' as u16) * CELL.1 / 8;
        return Some(rectangle(x, y + CELL.1 - height, width, height));
    }
    let thickness = if "━┃┣┫╋".contains(symbol) { 2 } else { 1 };
    let (middle_x, middle_y) = (x + CELL.0 / 2 - 1, y + CELL.1 / 2);
    let arms = [
        ("─━╮╯┤┬┴┼┫╋", rectangle(x, middle_y, CELL.0 / 2, thickness)),
        ("─━╭╰├┬┴┼┣╋", rectangle(middle_x, middle_y, x + width - middle_x, thickness)),
        ("│┃╰╯├┤┴┼┣┫╋", rectangle(middle_x, y, thickness, CELL.1 / 2)),
        ("│┃╭╮├┤┬┼┣┫╋", rectangle(middle_x, middle_y, thickness, CELL.1 / 2)),
    ];
    let path: String =
        arms.into_iter().filter(|(symbols, _)| symbols.contains(symbol)).map(|(_, arm)| arm).collect();
    (!path.is_empty()).then_some(path)
}

/// The colours of a cell's text and of its background.
fn colours(cell: &Cell) -> (String, String) {
    let hex = |colour| match colour {
        Color::Rgb(r, g, b) => format!("#{r:02x}{g:02x}{b:02x}"),
        _ => BACKGROUND.to_owned(),
    };
    let (text, background) = (hex(cell.fgcolor()), hex(cell.bgcolor()));
    if cell.inverse() { (background, text) } else { (text, background) }
}
