//! A terminal for the program that is being recorded. Its escape sequences are interpreted here,
//! into cells, and so never reach the real one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, mpsc};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::openpty;
use ratatui::buffer::Buffer;
use ratatui::layout::{Rect, Size};
use ratatui::style::{Color, Style};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::sync::lock;

pub struct Console {
    screen: Arc<Mutex<vt100::Parser>>,
    input: mpsc::Sender<Vec<u8>>,
    master: OwnedFd,
}

impl Console {
    /// Returns the console, and the program's end of it.
    pub fn open(size: Size) -> io::Result<(Console, OwnedFd)> {
        let pty = openpty(None, None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let screen = Arc::new(Mutex::new(vt100::Parser::default()));
        let (mut reader, mut writer) =
            (File::from(pty.master.try_clone()?), File::from(pty.master.try_clone()?));

        // Both threads end when the other side closes. A program that reads nothing blocks only the second.
        let shared = screen.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 14];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                lock(&shared).process(&bytes[..count]);
            }
        });
        let (input, typed) = mpsc::channel::<Vec<u8>>();
        std::thread::spawn(move || typed.iter().try_for_each(|bytes| writer.write_all(&bytes)));
        let console = Console { screen, input, master: pty.master };
        console.resize(size)?;
        Ok((console, pty.slave))
    }

    pub fn resize(&self, size: Size) -> io::Result<()> {
        let (rows, columns) = (size.height.max(4), size.width.max(20));
        lock(&self.screen).screen_mut().set_size(rows, columns);
        Ok(tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
    }

    /// Whether the program has taken the whole screen, as an editor does, and so needs Esc.
    pub fn is_full_screen(&self) -> bool {
        lock(&self.screen).screen().alternate_screen()
    }

    pub fn type_text(&self, text: &str) {
        // Typing to a program that has ended goes nowhere, as in any terminal.
        let _ = self.input.send(text.into());
    }

    pub fn press(&self, key: KeyEvent) {
        let cursor = if lock(&self.screen).screen().application_cursor() { "\x1bO" } else { "\x1b[" };
        let text = match key.code {
            KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                char::from(letter as u8 & 0x1f).into()
            }
            KeyCode::Char(letter) => letter.into(),
            KeyCode::Enter => "\r".into(),
            KeyCode::Tab => "\t".into(),
            KeyCode::Backspace => "\x7f".into(),
            KeyCode::Esc => "\x1b".into(),
            KeyCode::Up => format!("{cursor}A"),
            KeyCode::Down => format!("{cursor}B"),
            KeyCode::Right => format!("{cursor}C"),
            KeyCode::Left => format!("{cursor}D"),
            KeyCode::Home => format!("{cursor}H"),
            KeyCode::End => format!("{cursor}F"),
            KeyCode::Delete => "\x1b[3~".into(),
            KeyCode::PageUp => "\x1b[5~".into(),
            KeyCode::PageDown => "\x1b[6~".into(),
            _ => return,
        };
        let alt = if key.modifiers.contains(KeyModifiers::ALT) { "\x1b" } else { "" };
        self.type_text(&format!("{alt}{text}"));
    }

    /// In an area that has shrunk, the rows up to the cursor show.
    pub fn draw(&self, area: Rect, buffer: &mut Buffer) {
        let parser = lock(&self.screen);
        let screen = parser.screen();
        let first_row = (screen.cursor_position().0 + 1).saturating_sub(area.height);
        for position in area.positions() {
            let place = (position.y - area.y + first_row, position.x - area.x);
            let Some(cell) = screen.cell(place.0, place.1) else { continue };
            let mut style = Style { fg: colour(cell.fgcolor()), bg: colour(cell.bgcolor()), ..Style::new() };
            if cell.bold() {
                style = style.bold();
            }
            if cell.inverse() != (place == screen.cursor_position() && !screen.hide_cursor()) {
                style = style.reversed();
            }
            let symbol = if cell.has_contents() { cell.contents() } else { " " };
            buffer[position].set_symbol(symbol).set_style(style);
        }
    }
}

fn colour(colour: vt100::Color) -> Option<Color> {
    match colour {
        vt100::Color::Default => None,
        vt100::Color::Idx(index) => Some(Color::Indexed(index)),
        vt100::Color::Rgb(r, g, b) => Some(Color::Rgb(r, g, b)),
    }
}
