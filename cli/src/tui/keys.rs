//! What each key and each slash command does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use rollbook_report::text::{ACCENT, Line};

use super::cells::{Cell, Detail};
use super::chat::Chat;
use super::editor::Motion;

const COMMANDS: [(&str, &str); 5] = [
    ("/compact", "replace the context by a summary"),
    ("/resume", "go on with an earlier session"),
    ("/new", "start another session"),
    ("/help", "list the keys and commands"),
    ("/quit", "leave; the session can be resumed"),
];
const KEYS: [(&str, &str); 9] = [
    ("Enter", "send; during a turn, steer it"),
    ("Ctrl-J, Alt-Enter", "start a new line"),
    ("Esc", "interrupt the turn"),
    ("↑ ↓, PgUp PgDn", "scroll"),
    ("Ctrl-P, Ctrl-N", "recall an earlier or a later message"),
    ("Ctrl-O", "show output, diffs and reasoning in full, or fold them"),
    ("Ctrl-A E W U K", "edit as in a shell"),
    ("Ctrl-C", "clear the message, interrupt, or leave"),
    ("Ctrl-D", "leave"),
];
const LEAVING: &str = "Press Ctrl-C again to leave.";

/// What the event loop must do after a key, besides drawing.
pub(super) enum Effect {
    None,
    Redraw,
    Suspend,
    Quit,
}

/// The commands that start with `draft`, each with what it does.
pub(super) fn commands(draft: &str) -> Vec<Line> {
    completions(draft).map(|(name, purpose)| Line::styled(ACCENT, name).padded(10).text(purpose)).collect()
}

fn completions(draft: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    COMMANDS.into_iter().filter(move |(name, _)| !draft.is_empty() && name.starts_with(draft))
}

pub(super) fn handle(chat: &mut Chat, event: Event) -> Effect {
    match (event, &mut chat.picker) {
        (Event::Key(key), _) if key.kind == KeyEventKind::Release => {}
        (Event::Key(key), Some(_)) => picker_key(chat, key),
        (Event::Key(key), None) => return editor_key(chat, key),
        (Event::Paste(text), Some(picker)) => picker.edit_search(|search| search.push_str(text.trim())),
        (Event::Paste(text), None) => chat.editor.insert(&text),
        (Event::Resize(..), _) => return Effect::Redraw,
        _ => {}
    }
    Effect::None
}

fn picker_key(chat: &mut Chat, key: KeyEvent) {
    let Some(picker) = &mut chat.picker else { return };
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => chat.picker = None,
        (KeyCode::Up, _) | (KeyCode::Char('p'), true) => picker.step(-1),
        (KeyCode::Down, _) | (KeyCode::Char('n'), true) => picker.step(1),
        (KeyCode::PageUp, _) => picker.step(-10),
        (KeyCode::PageDown, _) => picker.step(10),
        (KeyCode::Backspace, _) => {
            picker.edit_search(|search| search.truncate(search.floor_char_boundary(search.len().saturating_sub(1))))
        }
        (KeyCode::Char('u'), true) => picker.edit_search(String::clear),
        (KeyCode::Char(character), false) => picker.edit_search(|search| search.push(character)),
        (KeyCode::Enter, _) => {
            if let Some(id) = picker.chosen() {
                chat.picker = None;
                chat.open(Some(id));
            }
        }
        _ => {}
    }
}

fn editor_key(chat: &mut Chat, key: KeyEvent) -> Effect {
    use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up};
    const CONTROL: KeyModifiers = KeyModifiers::CONTROL;
    const ALT: KeyModifiers = KeyModifiers::ALT;
    const NONE: KeyModifiers = KeyModifiers::NONE;

    let notice = chat.notice.take();
    let is_working = chat.working_since().is_some();
    let editor = &mut chat.editor;
    let transcript = &mut chat.transcript;
    match (key.code, key.modifiers - KeyModifiers::SHIFT) {
        (Enter, NONE) if key.modifiers.is_empty() => return submit(chat),
        (Enter, _) | (Char('j'), CONTROL) => editor.insert("\n"),
        (Char('c'), CONTROL) if !editor.text().is_empty() => {
            let cleared = editor.take();
            editor.remember(&cleared);
        }
        (Esc, _) | (Char('c'), CONTROL) if is_working => chat.interrupt(),
        (Esc, _) => transcript.scroll_to_end(),
        (Char('c'), CONTROL) if notice.as_deref() == Some(LEAVING) => return Effect::Quit,
        (Char('c'), CONTROL) => chat.notice = Some(LEAVING.into()),
        (Char('d'), CONTROL) if editor.text().is_empty() => return Effect::Quit,
        (Char('z'), CONTROL) => return Effect::Suspend,
        (Char('l'), CONTROL) => return Effect::Redraw,
        (Char('o'), CONTROL) => {
            transcript.detail = if transcript.detail == Detail::Full { Detail::Folded } else { Detail::Full };
        }
        (Char('p'), CONTROL) => editor.recall(true),
        (Char('n'), CONTROL) => editor.recall(false),
        // On the alternate screen, a terminal sends these two for the mouse's wheel.
        (Up, _) if !editor.change_line(true) => transcript.scroll(-1),
        (Down, _) if !editor.change_line(false) => transcript.scroll(1),
        (PageUp, _) => transcript.scroll(-transcript.page()),
        (PageDown, _) => transcript.scroll(transcript.page()),
        (Left, NONE) | (Char('b'), CONTROL) => editor.go(Motion::Left),
        (Right, NONE) | (Char('f'), CONTROL) => editor.go(Motion::Right),
        (Left, _) | (Char('b'), ALT) => editor.go(Motion::WordLeft),
        (Right, _) | (Char('f'), ALT) => editor.go(Motion::WordRight),
        (Home, _) | (Char('a'), CONTROL) => editor.go(Motion::LineStart),
        (End, _) | (Char('e'), CONTROL) => editor.go(Motion::LineEnd),
        (Backspace, NONE) | (Char('h'), CONTROL) => editor.delete(Motion::Left),
        (Backspace, _) | (Char('w'), CONTROL) => editor.delete(Motion::WordLeft),
        (Delete, _) | (Char('d'), CONTROL) => editor.delete(Motion::Right),
        (Char('d'), ALT) => editor.delete(Motion::WordRight),
        (Char('u'), CONTROL) => editor.delete(Motion::LineStart),
        (Char('k'), CONTROL) => editor.delete(Motion::LineEnd),
        (Tab, _) => {
            let completion = completions(editor.text()).next();
            match completion {
                Some((name, _)) => editor.set(name.into()),
                None => editor.insert("\t"),
            }
        }
        (Char(character), NONE) => editor.insert(character.encode_utf8(&mut [0; 4])),
        _ => {}
    }
    Effect::None
}

fn submit(chat: &mut Chat) -> Effect {
    let draft = chat.editor.text().trim();
    // A message may start with a path, so only a single word of letters counts as a command.
    let is_command = draft.strip_prefix('/').is_some_and(|word| word.chars().all(char::is_alphabetic));
    if !is_command {
        if !draft.is_empty() {
            let message = chat.editor.take();
            chat.submit(message);
        }
        chat.transcript.scroll_to_end();
        return Effect::None;
    }
    let matching: Vec<_> = completions(draft).map(|(name, _)| name).collect();
    match matching[..] {
        ["/quit"] => return Effect::Quit,
        ["/help"] => {
            chat.transcript.push(Cell::Help(&KEYS));
            chat.transcript.push(Cell::Help(&COMMANDS));
            chat.transcript.scroll_to_end();
        }
        [name] if chat.working_since().is_some() => {
            chat.notice = Some(format!("{name} must wait until the turn has ended. Esc interrupts it."));
            return Effect::None;
        }
        ["/compact"] => chat.compact(),
        ["/resume"] => chat.list_sessions(),
        ["/new"] => chat.new_session(),
        _ => {
            chat.notice = Some(format!("There is no command {draft}. /help lists them."));
            return Effect::None;
        }
    }
    chat.editor.take();
    Effect::None
}
