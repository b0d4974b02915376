//! Finds a node's cookie in a file that was written without knowing it.
//!
//! The cookie is a bare atom. It shows where `auth` answers `{get_cookie, Node}`, which every new
//! connection asks, and in the result of `get_cookie`.

use std::sync::Arc;

use crate::kinds::Kind;
use crate::read::block::Block;
use crate::read::symbol::Symbol;
use crate::term::Term;

const REQUEST: &str = "get_cookie";
const MAX_OPEN_CALLS: usize = 64;

#[derive(Default)]
pub struct CookieSearch {
    /// The tags of the requests whose answers have not been seen.
    open_calls: Vec<Term>,
}

impl CookieSearch {
    /// Gives the cookies in the block.
    pub fn take(&mut self, mut block: Block) -> Vec<Arc<str>> {
        let mut asks = false;
        block
            .contents
            .symbols
            .iter()
            .for_each(|symbol: &Symbol| symbol.atoms(&mut |name| asks |= name == REQUEST));
        let mut cookies = Vec::new();
        while (asks || !self.open_calls.is_empty()) && block.advance() == Ok(true) {
            let event = block.event();
            let answer = match event.kind {
                Kind::ReturnFrom if event.function().is_some_and(|one| &*one.name == REQUEST) => {
                    event.parts().ok().and_then(|parts| parts.extra)
                }
                Kind::Send | Kind::Receive => {
                    event.parts().ok().and_then(|parts| self.answer(&parts.message))
                }
                _ => None,
            };
            match answer {
                Some(Term::Atom(name)) if !is_usual_result(&name) => cookies.push(name),
                _ => {}
            }
        }
        cookies
    }

    /// Notes a request, and gives the answer to one.
    fn answer(&mut self, message: &Term) -> Option<Term> {
        match message.fields() {
            [kind, from, request] if kind.as_atom() == Some("$gen_call") => {
                let tag = from.fields().get(1)?;
                let is_request = request.fields().first()?.as_atom() == Some(REQUEST);
                if is_request
                    && self.open_calls.len() < MAX_OPEN_CALLS
                    && !self.open_calls.contains(tag)
                {
                    self.open_calls.push(tag.clone());
                }
                None
            }
            [tag, answer] => {
                self.open_calls.remove(self.open_calls.iter().position(|open| open == tag)?);
                Some(answer.clone())
            }
            _ => None,
        }
    }
}

/// What a node with no cookie answers, or another function of that name.
fn is_usual_result(name: &str) -> bool {
    matches!(name, "nocookie" | "undefined" | "nil" | "none" | "false" | "error")
}
