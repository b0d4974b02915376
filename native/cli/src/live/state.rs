//! What the live view has on its screen, and what its user has chosen.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use ferrotrace_views::live::{Answer, Board, Row, Table};

use super::watcher::View;
use crate::remote::feed;

/// A history has a value for about each second, and so many of them.
const HISTORY: usize = 200;
const BETWEEN_VALUES: Duration = Duration::from_millis(900);

/// Its name, and its table. The flame graph has none.
pub type Screen = (&'static str, Option<fn(&Board) -> &Table>);

/// In the order of their keys, from 1 to 0.
pub const SCREENS: [Screen; 10] = [
    ("Home", Some(|board| &board.kinds)),
    ("Procs", Some(|board| &board.processes)),
    ("Funs", Some(|board| &board.functions)),
    ("Flame", None),
    ("Waits", Some(|board| &board.waits)),
    ("Spans", Some(|board| &board.spans)),
    ("ETS", Some(|board| &board.tables)),
    ("Ports", Some(|board| &board.sockets)),
    ("Apps", Some(|board| &board.applications)),
    ("Limits", Some(|board| &board.limits)),
];

/// What is chosen on one screen.
#[derive(Default)]
pub struct Choice {
    pub column: usize,
    pub filter: String,
    /// The name of the chosen row, which stays chosen as the rows move. With none it is the first.
    pub row: Option<String>,
}

/// What lies over the screen.
pub enum Sheet {
    Help,
    Findings,
    /// With the latest answer to each question about its process.
    Opened(Row, Vec<(&'static str, Vec<String>)>),
}

#[derive(Default)]
pub struct State {
    pub view: Option<View>,
    pub histories: HashMap<&'static str, VecDeque<f64>>,
    noted_at: Option<Instant>,
    /// The times of the answers that the last look had. None of them answers a later question.
    answered: Vec<i64>,
    pub screen: usize,
    pub choices: [Choice; SCREENS.len()],
    /// The names of the frames down to the chosen one, and how many of them are zoomed past.
    pub path: Vec<String>,
    pub zoomed: usize,
    pub sheet: Option<Sheet>,
    pub scrolled: usize,
    /// How many rows the screen had room for.
    pub page: usize,
    pub is_typing: bool,
    pub is_paused: bool,
    /// Why no trace is coming, and what else there is to say until the next key.
    pub trouble: Option<String>,
    pub message: Option<String>,
}

impl State {
    pub fn board(&self) -> Option<&Board> {
        self.view.as_ref().map(|view| &view.board)
    }

    pub fn table(&self) -> Option<&Table> {
        Some(SCREENS[self.screen].1?(self.board()?))
    }

    /// The rows of this screen in their order, and the place of the chosen one.
    pub fn rows(&self) -> (Vec<&Row>, usize) {
        let Choice { column, filter, row } = &self.choices[self.screen];
        let rows = self.table().map_or(Vec::new(), |table| table.arranged(*column, filter));
        let place = rows.iter().position(|one| Some(&one.name) == row.as_ref());
        (rows, place.unwrap_or(0))
    }

    /// Histories and answers go on during a pause.
    pub fn update(&mut self, view: Option<View>, feed: &mut feed::State) {
        self.trouble = feed.trouble.clone();
        self.message = feed.notices.drain(..).next_back().or(self.message.take());
        let Some(view) = view else { return };
        if self.trouble.is_none() && self.noted_at.is_none_or(|at| at.elapsed() >= BETWEEN_VALUES) {
            self.noted_at = Some(Instant::now());
            for gauge in &view.board.gauges {
                let history = self.histories.entry(gauge.name).or_default();
                history.push_front(gauge.figure.value);
                history.truncate(HISTORY);
            }
        }
        if let Some(Sheet::Opened(Row { process: Some(process), .. }, answers)) = &mut self.sheet {
            let all = view.board.details.get(process).into_iter().flatten();
            for Answer { title, lines, .. } in all.filter(|one| !self.answered.contains(&one.time))
            {
                let asked = answers.iter_mut().find(|(known, _)| known == title);
                asked.into_iter().for_each(|(_, known)| known.clone_from(lines));
            }
        }
        self.answered = view.board.details.values().flatten().map(|one| one.time).collect();
        if !self.is_paused {
            self.view = Some(view);
        }
    }
}
