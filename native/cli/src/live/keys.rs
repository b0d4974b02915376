//! What each key of the live view does.

use std::sync::Arc;

use ferrotrace_format::Id;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::state::{SCREENS, Sheet, State};

pub const HELP: [&str; 16] = [
    "1 to 0, Tab   go to a screen",
    "Up, Down      choose a row; also PageUp, PageDown, Home, End, j and k",
    "Left, Right   choose the column to sort by",
    "Enter         open the row. For a process: its stack, links and whom it waits for",
    "s, m          there, ask the process for its state, or for its first messages",
    "/             filter the rows, or mark frames of the flame graph",
    "f             all findings, with their evidence and the command to run next",
    "Space, p      pause, and go on",
    "w             write the window to a trace and to a page, in this folder",
    "Esc           go back, or clear the filter",
    "q, Ctrl-C     quit",
    "",
    "In the flame graph the arrows move, Enter zooms in, and Esc zooms out.",
    "",
    "CPU is in percent of one core, from samples of the schedulers' stacks.",
    "Figures cover the window that the first line gives.",
];

/// What only the command can do.
pub enum Wish {
    Quit,
    Ask(&'static str, Arc<Id>),
}

impl State {
    pub fn press(&mut self, key: KeyEvent) -> Option<Wish> {
        use KeyCode::*;
        self.message = None;
        let filter = &mut self.choices[self.screen].filter;
        match key.code {
            Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Some(Wish::Quit),
            Char(_) if key.modifiers.contains(KeyModifiers::CONTROL) => {}
            Char(typed) if self.is_typing => filter.push(typed),
            Backspace if self.is_typing => _ = filter.pop(),
            Enter if self.is_typing => self.is_typing = false,
            Esc if self.is_typing || self.sheet.is_none() && !filter.is_empty() => {
                filter.clear();
                self.is_typing = false;
            }
            Char('q') => return Some(Wish::Quit),
            Char('?' | 'h') | F(1) => self.open(Sheet::Help),
            Char('f') => self.open(Sheet::Findings),
            Char(' ' | 'p') => self.is_paused = !self.is_paused,
            Char('w') => self.save(),
            Char(digit @ '0'..='9') => {
                self.go_to(digit as usize - '0' as usize + SCREENS.len() - 1)
            }
            Tab => self.go_to(self.screen + 1),
            BackTab => self.go_to(self.screen + SCREENS.len() - 1),
            code if self.sheet.is_some() => return self.press_on_sheet(code),
            Char('/') => self.is_typing = true,
            code if SCREENS[self.screen].1.is_none() => self.press_on_flame(code),
            code => return self.press_on_table(code),
        }
        None
    }

    fn open(&mut self, sheet: Sheet) {
        (self.sheet, self.scrolled) = (Some(sheet), 0);
    }

    fn go_to(&mut self, screen: usize) {
        (self.screen, self.sheet, self.is_typing) = (screen % SCREENS.len(), None, false);
    }

    fn save(&mut self) {
        self.message = self.view.as_ref().map(|view| match view.save() {
            Ok(name) => format!("wrote {name}.ftr and .html"),
            Err(error) => error.to_string(),
        });
    }

    /// Where a key moves to from this line.
    fn moved(&self, from: usize, code: KeyCode) -> Option<usize> {
        Some(match code {
            KeyCode::Up | KeyCode::Char('k') => from.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => from + 1,
            KeyCode::PageUp => from.saturating_sub(self.page),
            KeyCode::PageDown => from + self.page,
            KeyCode::Home => 0,
            KeyCode::End => usize::MAX / 2,
            _ => return None,
        })
    }

    fn ask(&mut self, title: &'static str, question: &'static str) -> Option<Wish> {
        let is_from_outside = self.board()?.is_from_outside;
        let Some(Sheet::Opened(row, answers)) = &mut self.sheet else { return None };
        let process = row.process.clone()?;
        let text =
            if is_from_outside { "From outside, a process cannot be asked." } else { "Asking…" };
        answers.retain(|(known, _)| *known != title);
        answers.insert(0, (title, vec![text.into()]));
        self.scrolled = 0;
        Some(Wish::Ask(question, process))
    }

    fn press_on_sheet(&mut self, code: KeyCode) -> Option<Wish> {
        match code {
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.sheet = None,
            KeyCode::Enter => return self.ask("Now", "process"),
            KeyCode::Char('s') => return self.ask("State", "state"),
            KeyCode::Char('m') => return self.ask("First messages", "messages"),
            _ => self.scrolled = self.moved(self.scrolled, code)?,
        }
        None
    }

    fn press_on_table(&mut self, code: KeyCode) -> Option<Wish> {
        let ((rows, place), columns) = (self.rows(), self.table()?.headings.len());
        let column = self.choices[self.screen].column;
        match code {
            KeyCode::Enter => {
                self.open(Sheet::Opened((*rows.get(place)?).clone(), Vec::new()));
                return self.ask("Now", "process");
            }
            KeyCode::Left => {
                self.choices[self.screen].column = (column + columns - 2) % (columns - 1)
            }
            KeyCode::Right => self.choices[self.screen].column = (column + 1) % (columns - 1),
            _ => {
                let row = rows.get(self.moved(place, code)?).or(rows.last());
                self.choices[self.screen].row = row.map(|row| row.name.clone());
            }
        }
        None
    }

    fn press_on_flame(&mut self, code: KeyCode) {
        let Some(view) = &self.view else { return };
        let frames = view.board.flame.along(&self.path);
        self.path.truncate(frames.len() - 1);
        let (chosen, siblings) = (
            frames[self.path.len()],
            frames.iter().nth_back(1).map_or(&[][..], |parent| &parent.children),
        );
        let place = siblings.iter().position(|one| one.name == chosen.name).unwrap_or(0);
        let beside =
            |place: Option<usize>| siblings.get(place?).map(|sibling| sibling.name.clone());
        let (leaves, enters) = match code {
            KeyCode::Up | KeyCode::Char('k') => (true, None),
            KeyCode::Down | KeyCode::Char('j') => (
                false,
                chosen
                    .children
                    .iter()
                    .max_by_key(|child| child.nanoseconds)
                    .map(|child| child.name.clone()),
            ),
            KeyCode::Left | KeyCode::Right => {
                let sibling = beside(if code == KeyCode::Left {
                    place.checked_sub(1)
                } else {
                    Some(place + 1)
                });
                (sibling.is_some(), sibling)
            }
            KeyCode::Enter => return self.zoomed = self.path.len(),
            KeyCode::Esc => return self.zoomed = 0,
            _ => return,
        };
        self.path.truncate(self.path.len().saturating_sub(leaves.into()));
        self.path.extend(enters);
        self.zoomed = self.zoomed.min(self.path.len());
    }
}
