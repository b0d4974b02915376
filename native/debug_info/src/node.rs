//! Looks into a term in Erlang's external format where it lies. Decoding a module's whole syntax tree
//! would take many times as long as finding the few names that are wanted.

const SMALL_INTEGER: u8 = 97;
const LATIN1_ATOM: u8 = 100;
const SMALL_TUPLE: u8 = 104;
const TUPLE: u8 = 105;
const LIST: u8 = 108;
const SMALL_LATIN1_ATOM: u8 = 115;
const MAP: u8 = 116;
const ATOM: u8 = 118;
const SMALL_ATOM: u8 = 119;

/// A term, and all the bytes that follow it.
#[derive(Clone, Copy)]
pub struct Node<'a>(pub &'a [u8]);

/// How a term begins.
struct Head<'a> {
    tag: u8,
    /// The bytes that a term without parts has after its tag and its length.
    body: &'a [u8],
    parts: usize,
    rest: Node<'a>,
}

impl<'a> Node<'a> {
    /// `None` for a malformed term, and for the kinds that source code cannot have, such as pids.
    #[inline]
    fn head(self) -> Option<Head<'a>> {
        let (&tag, rest) = self.0.split_first()?;
        let number = |width: usize| {
            let digits = rest.get(..width)?;
            Some(digits.iter().fold(0, |sum, &digit| sum << 8 | usize::from(digit)))
        };
        let (width, length, parts) = match tag {
            SMALL_INTEGER => (0, 1, 0),
            SMALL_TUPLE => (1, 0, number(1)?),
            SMALL_ATOM | SMALL_LATIN1_ATOM => (1, number(1)?, 0),
            // The atoms, and a string.
            ATOM | LATIN1_ATOM | 107 => (2, number(2)?, 0),
            TUPLE => (4, 0, number(4)?),
            LIST => (4, 0, number(4)? + 1),
            MAP => (4, 0, 2 * number(4)?),
            // The empty list, an integer, and the two forms of a float.
            106 => (0, 0, 0),
            98 => (0, 4, 0),
            70 => (0, 8, 0),
            99 => (0, 31, 0),
            // A binary. Then those with one more byte: a bitstring, and the big integers.
            109 => (4, number(4)?, 0),
            77 | 111 => (4, number(4)? + 1, 0),
            110 => (1, number(1)? + 1, 0),
            // `fun M:F/A`, and a closure, whose length counts itself.
            113 => (0, 0, 3),
            112 => (0, number(4)?, 0),
            _ => return None,
        };
        let (body, rest) = rest.get(width..)?.split_at_checked(length)?;
        Some(Head { tag, body, parts, rest: Node(rest) })
    }

    /// The term that follows this one.
    fn next(mut self) -> Option<Self> {
        let mut left = 1usize;
        while left > 0 {
            let head = self.head()?;
            (self, left) = (head.rest, (left - 1).checked_add(head.parts)?);
        }
        Some(self)
    }

    /// The elements of a tuple, those of a list with its tail, or the keys and values of a map.
    pub fn parts(self) -> impl Iterator<Item = Node<'a>> {
        let (count, mut node) = self.head().map_or((0, self), |head| (head.parts, head.rest));
        (0..count).map_while(move |index| {
            if index > 0 {
                node = node.next()?;
            }
            Some(node)
        })
    }

    /// Its first parts, if it has so many.
    pub fn first<const COUNT: usize>(self) -> Option<[Node<'a>; COUNT]> {
        let (mut parts, mut first) = (self.parts(), [self; COUNT]);
        for place in &mut first {
            *place = parts.next()?;
        }
        Some(first)
    }

    /// Whether it is the atom with this ASCII name.
    pub fn is(self, name: &str) -> bool {
        self.head().is_some_and(|head| {
            matches!(head.tag, ATOM | SMALL_ATOM | LATIN1_ATOM | SMALL_LATIN1_ATOM)
                && head.body == name.as_bytes()
        })
    }

    /// Whether it is a tuple that begins with this atom.
    pub fn is_tagged(self, tag: &str) -> bool {
        self.head()
            .is_some_and(|head| head.tag == SMALL_TUPLE && head.parts > 0 && head.rest.is(tag))
    }

    pub fn atom(self) -> Option<String> {
        let Head { tag, body, .. } = self.head()?;
        match tag {
            ATOM | SMALL_ATOM => String::from_utf8(body.into()).ok(),
            LATIN1_ATOM | SMALL_LATIN1_ATOM => Some(body.iter().copied().map(char::from).collect()),
            _ => None,
        }
    }

    pub fn arity(self) -> Option<u8> {
        self.head().filter(|head| head.tag == SMALL_INTEGER)?.body.first().copied()
    }

    /// The value under an atom key of a map.
    pub fn get(self, key: &str) -> Option<Self> {
        self.parts().step_by(2).find(|candidate| candidate.is(key))?.next()
    }
}
