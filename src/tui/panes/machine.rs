//! Instructions and raw memory.

use raconteur_core::model::GuestAddr;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::{ListRow, ListRows, RowItem};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::view_model::CodePlace;

const WORD: usize = 8;

pub fn disassembly<'a>(view: &'a PaneView) -> ListRows<'a> {
    let (theme, state) = (view.theme, view.state);
    let instructions = &state.details.instructions;
    let pc = state.frame().map(|frame| frame.address);
    if let Some(pc) = pc.filter(|_| instructions.is_empty() && state.details_are_current()) {
        return view.notice(&format!("There is no code at {pc}. Step back to see what jumped here."));
    }
    ListRows::new(instructions.len(), move |index| {
        let instruction = &instructions[index];
        let is_current = Some(instruction.address) == pc;
        let words = text::clean(&instruction.text);
        let (mnemonic, operands) = words.split_once(' ').unwrap_or((&words, ""));
        let address = match view.width() {
            60.. => instruction.address.to_string(),
            _ => format!("…{:05x}", instruction.address.0 & 0xf_ffff),
        };
        let mut line = view.gutter(&CodePlace::Instruction(instruction.address), address, is_current);
        line.push_span(Span::styled(format!("{mnemonic:<6} "), theme.keyword));
        line.push_span(text::pad(operands.trim_start(), view.width().saturating_sub(line.width())));
        let heading = |name: &String| Line::styled(format!(" {}:", text::clean(name)), theme.function);
        let line = line.style(if is_current { theme.current_line } else { Style::new() });
        ListRow::tall(instruction.function.iter().map(heading).chain([line]).collect())
            .lit(instruction.function.iter().len())
            .item(RowItem::Instruction(instruction.address))
    })
}

/// One word to a row, so that each can be asked about.
pub fn memory<'a>(view: &'a PaneView) -> ListRows<'a> {
    let Some((start, bytes)) = &view.state.details.memory else { return ListRows::none() };
    if bytes.is_empty() {
        return view.notice(&format!("Nothing is mapped at {start} at this moment."));
    }
    ListRows::new(bytes.len().div_ceil(WORD), move |index| {
        let address = *start + (index * WORD) as u64;
        let word = &bytes[index * WORD..bytes.len().min((index + 1) * WORD)];
        let (label, gap) = match view.width() {
            50.. => (format!(" {address}  "), " "),
            40.. => (format!(" …{:04x} ", address.0 & 0xffff), " "),
            _ => (format!(" {:03x} ", address.0 & 0xfff), ""),
        };
        let mut line = Line::from(Span::styled(label, view.theme.dim));
        let style = |byte: u8| if byte == 0 { view.theme.dim } else { Style::new() };
        line.extend(word.iter().map(|&byte| Span::styled(format!("{byte:02x}{gap}"), style(byte))));
        let letters =
            word.iter().map(|&byte| if (b' '..=b'~').contains(&byte) { char::from(byte) } else { '.' });
        line.push_span(Span::styled(format!(" {}", letters.collect::<String>()), view.theme.string));
        let value = GuestAddr(word.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)));
        let item = RowItem::word_at(address, Some(value));
        ListRow::new(line).item(item).copy(value.to_string())
    })
}
