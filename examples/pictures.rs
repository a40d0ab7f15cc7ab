//! Makes pictures of the UI by running it in a pseudo-terminal and pressing keys. With no arguments, it makes
//! the README's. Otherwise they are a size, then keys and files, and after `--` the arguments of raconteur:
//!
//!     cargo build && cargo run --example pictures -- 100x30 F6 W why.svg ':history n' Enter n.txt -- TRACE
//!
//! A word that ends in `.svg` or `.txt` saves the screen, one in [`KEYS`] is pressed, and any other is typed.

use std::error::Error;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use portable_pty::{Child, CommandBuilder, PtySize, native_pty_system};
use tempfile::TempDir;
use vt100::{Cell, Color, Parser, Screen};

/// Columns and rows.
const README_SIZE: (u16, u16) = (120, 38);
/// A cell's width and height, and the margin, in pixels.
const CELL: (u16, u16) = (8, 18);
const MARGIN: u16 = 10;
const BACKGROUND: &str = "#14161f";

/// The first 16 colours, which a program's own output may use.
const PALETTE: [&str; 16] = [
    "#3a4159", "#ff7085", "#86d993", "#f2c26b", "#6cb6ff", "#c49bf7", "#5fd0d6", "#c8d0e0", "#7c86a2",
    "#ff8fa0", "#a3e6ad", "#f7d594", "#93c9ff", "#d5b7fa", "#8adfe3", "#ffffff",
];

const KEYS: [(&str, &str); 18] = [
    ("Enter", "\r"),
    ("Tab", "\t"),
    ("Esc", "\x1b"),
    ("Up", "\x1b[A"),
    ("Down", "\x1b[B"),
    ("Right", "\x1b[C"),
    ("Left", "\x1b[D"),
    ("Home", "\x1b[H"),
    ("End", "\x1b[F"),
    ("Ctrl-u", "\x15"),
    ("F2", "\x1bOQ"),
    ("F3", "\x1bOR"),
    ("F4", "\x1bOS"),
    ("F5", "\x1b[15~"),
    ("F6", "\x1b[17~"),
    ("F7", "\x1b[18~"),
    ("F8", "\x1b[19~"),
    ("F9", "\x1b[20~"),
];

/// The keys to press for each frame of the tour, and the seconds for which it shows.
const TOUR: [(&str, f32); 11] = [
    ("", 4.0),
    ("End", 2.0),
    ("1", 2.5),
    ("N", 1.0),
    (">", 0.6),
    (">", 0.6),
    ("End", 1.5),
    (":find_last_write v->pixels", 2.0),
    ("Enter", 2.5),
    ("Enter", 2.5),
    ("?", 2.5),
];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((size, rest)) = arguments.split_first() else { return readme() };
    let (columns, rows) = size.split_once('x').ok_or("the first argument is a size, such as 100x30")?;
    let (script, target) = rest.split_at(rest.iter().position(|word| word == "--").ok_or("`--` is missing")?);
    let size = (columns.parse()?, rows.parse()?);
    let mut ui = Ui::start(size, &target[1..])?;
    for word in script {
        let screen = ui.parser.screen();
        if word.ends_with(".svg") {
            std::fs::write(word, document(size, &picture(screen)))?;
        } else if word.ends_with(".txt") {
            std::fs::write(
                word,
                String::from_iter(screen.rows(0, size.0).map(|row| row.trim_end().to_owned() + "\n")),
            )?;
        } else {
            ui.press(word)?;
        }
    }
    ui.quit()
}

fn readme() -> Result<()> {
    let (mut ui, mut frames) = (Ui::start(README_SIZE, &["demo".into()])?, Vec::new());
    for (keys, seconds) in TOUR {
        ui.press(keys)?;
        frames.push((picture(ui.parser.screen()), seconds));
    }
    let assets = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
    std::fs::write(assets.join("screenshot.svg"), document(README_SIZE, &frames[0].0))?;
    std::fs::write(assets.join("tour.svg"), document(README_SIZE, &animation(&frames)))?;
    ui.quit()
}

/// A running raconteur, with a home of its own.
struct Ui {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    parser: Parser,
    _home: TempDir,
}

impl Ui {
    fn start((cols, rows): (u16, u16), arguments: &[String]) -> Result<Ui> {
        let pty = native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() })?;
        let home = tempfile::tempdir()?;
        let mut command = CommandBuilder::new(std::env::current_exe()?.with_file_name("../raconteur"));
        command.args(arguments);
        command.cwd(std::env::current_dir()?);
        for name in
            ["RACONTEUR_TRACES", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"]
        {
            command.env(name, home.path().join(name));
        }
        for (name, value) in
            [("TERM", "xterm"), ("COLORTERM", "truecolor"), ("LC_ALL", "C.UTF-8"), ("NO_COLOR", "")]
        {
            command.env(name, value);
        }
        let child = pty.slave.spawn_command(command)?;
        let (mut reader, keyboard) = (pty.master.try_clone_reader()?, pty.master.take_writer()?);
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(count @ 1..) = reader.read(&mut bytes)
                && sender.send(bytes[..count].to_vec()).is_ok()
            {}
        });
        let mut ui = Ui { child, keyboard, output, parser: Parser::new(rows, cols, 0), _home: home };
        while ui.parser.screen().contents().is_empty() && ui.child.try_wait()?.is_none() {
            ui.settle();
        }
        ui.press("").map(|()| ui)
    }

    fn press(&mut self, word: &str) -> Result<()> {
        let bytes = KEYS.iter().find(|(name, _)| *name == word).map_or(word, |(_, bytes)| bytes);
        self.keyboard.write_all(bytes.as_bytes())?;
        self.settle();
        match self.parser.screen().contents() {
            screen if screen.contains(" tick ") => Ok(()),
            screen => Err(format!("the UI is not running:\n{screen}").into()),
        }
    }

    /// The UI draws a spinner for as long as it is busy, so silence means that it is done.
    fn settle(&mut self) {
        while let Ok(bytes) = self.output.recv_timeout(Duration::from_secs(2)) {
            self.parser.process(&bytes);
        }
    }

    /// Ctrl-C closes a prompt, or else quits.
    fn quit(mut self) -> Result<()> {
        while self.child.try_wait()?.is_none() && self.keyboard.write_all(b"\x03").is_ok() {
            self.settle();
        }
        Ok(self.child.wait().map(drop)?)
    }
}

fn document((columns, rows): (u16, u16), body: &str) -> String {
    let (width, height) = (columns * CELL.0 + 2 * MARGIN, rows * CELL.1 + 2 * MARGIN);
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
    let (rows, columns) = screen.size();
    for row in 0..rows {
        let cells: Vec<(u16, &Cell)> =
            (0..columns).filter_map(|x| Some((x * CELL.0, screen.cell(row, x)?))).collect();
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
        Color::Idx(index) => PALETTE.get(usize::from(index)).unwrap_or(&PALETTE[7]).to_string(),
        Color::Default => BACKGROUND.to_owned(),
    };
    let (text, background) = (hex(cell.fgcolor()), hex(cell.bgcolor()));
    if cell.inverse() { (background, text) } else { (text, background) }
}
