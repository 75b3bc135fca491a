//! The geometry of a tree: everything about a path follows from (index, count, degree).

/// The most leaves in a tree. Positions then fit 16 bits, and a path has at most 16 steps.
const MAX_LEAVES: u32 = 1 << 16;
pub(super) const MAX_STEPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    count: u32,
    degree: u32,
    width: usize,
}

/// One hash on the way from a leaf to the root. Nodes are numbered level by level from the leaves.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// The number of the parent's first child.
    pub(super) first: usize,
    /// How many children the parent has: two or more, since a lone child is promoted unhashed.
    pub(super) children: usize,
    /// Which of the children lies on the path.
    pub(super) own: usize,
    pub(super) parent_level: u8,
    pub(super) parent_position: u32,
}

impl Shape {
    /// A degree of `count` or more makes a star. `width` is the bytes kept of each node.
    #[inline]
    pub fn new(count: u32, degree: u32, width: usize) -> Self {
        debug_assert!((1..=MAX_LEAVES).contains(&count) && degree >= 2 && width <= 32);
        Self { count, degree: degree.min(MAX_LEAVES), width }
    }

    /// The bytes of siblings that prove leaf `index`. No leaf needs more than leaf 0.
    #[inline]
    pub fn path_len(self, index: u32) -> usize {
        self.steps(index).map(|step| step.children - 1).sum::<usize>() * self.width
    }

    #[cfg(feature = "alloc")]
    pub(super) fn count(self) -> usize {
        self.count as usize
    }

    #[cfg(feature = "alloc")]
    pub(super) fn degree(self) -> usize {
        self.degree as usize
    }

    pub(super) fn width(self) -> usize {
        self.width
    }

    /// The number of nodes below the root. A promoted node counts once on each level.
    #[cfg(feature = "alloc")]
    pub(super) fn nodes(self) -> usize {
        core::iter::successors(Some(self.count), |len| Some(len.div_ceil(self.degree)))
            .take_while(|&len| len > 1)
            .sum::<u32>() as usize
    }

    #[inline]
    pub(super) fn steps(self, index: u32) -> impl Iterator<Item = Step> {
        let degree = self.degree;
        let divide = move |n: u32| if degree == 2 { n >> 1 } else { n / degree };
        let (mut position, mut len, mut level_start, mut level) = (index, self.count, 0, 0);
        core::iter::from_fn(move || {
            while len > 1 {
                let parent_position = divide(position);
                let first = parent_position * degree;
                level += 1;
                let step = Step {
                    first: (level_start + first) as usize,
                    children: degree.min(len - first) as usize,
                    own: (position - first) as usize,
                    parent_level: level,
                    parent_position,
                };
                level_start += len;
                (position, len) = (parent_position, divide(len + degree - 1));
                if step.children > 1 {
                    return Some(step);
                }
            }
            None
        })
    }
}

impl Step {
    /// The numbers of the nodes that a path carries for this step, left to right.
    #[inline]
    pub(super) fn siblings(self) -> impl Iterator<Item = usize> {
        (0..self.children - 1).map(move |at| self.first + at + usize::from(at >= self.own))
    }
}
