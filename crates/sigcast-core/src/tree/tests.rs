use std::collections::HashMap;

use sha2::{Digest as _, Sha256};

use super::*;

fn leaf<'a>(context: &Context, payload: &'a [u8]) -> Message<'a> {
    Message { prefix: context.leaf_prefix(&[7; 31]), body: payload, trailer: Trailer::default() }
}

fn payloads(count: u32) -> Vec<[u8; 4]> {
    (0..count).map(u32::to_be_bytes).collect()
}

/// The root, and each leaf with its path.
fn build(
    shape: Shape,
    context: &Context,
    payloads: &[[u8; 4]],
) -> (Digest, Vec<(Digest, Vec<u8>)>) {
    let mut tree = Tree::default();
    let root = tree.build(shape, context, payloads.iter().map(|payload| leaf(context, payload)));
    let proofs = (0..).zip(payloads).map(|(index, payload)| {
        let mut path = vec![0; shape.path_len(index)];
        tree.write_path(shape, index, &mut path);
        (leaf(context, payload).digest(), path)
    });
    (root, proofs.collect())
}

fn root_from(shape: Shape, context: &Context, index: u32, leaf: &Digest, path: &[u8]) -> Digest {
    *climb(shape, context, index, leaf, path).root()
}

fn naive_root(context: &Digest, mut level: Vec<Digest>, degree: usize, width: usize) -> Digest {
    let mut height = 0;
    while level.len() > 1 {
        height += 1;
        let parent = |(position, children): (u16, &[Digest])| {
            if let [lone] = children {
                return *lone;
            }
            let mut hash = Sha256::new().chain_update([1]).chain_update(context);
            hash.update([0; 31]);
            children.iter().for_each(|child| hash.update(&child[..width]));
            hash.chain_update([height]).chain_update(position.to_be_bytes()).finalize().into()
        };
        level = (0..).zip(level.chunks(degree)).map(parent).collect();
    }
    level[0]
}

#[test]
fn every_path_reaches_the_root_from_its_own_index_only() {
    let context = Context::new([3; 32]);
    for (degree, width) in [(2, 32), (2, 16), (3, 20), (4, 32), (7, 16), (u32::MAX, 20)] {
        for count in 1..=67 {
            let shape = Shape::new(count, degree, width);
            let (root, proofs) = build(shape, &context, &payloads(count));
            let leaves = proofs.iter().map(|(leaf, _)| *leaf).collect();
            assert_eq!(root, naive_root(&[3; 32], leaves, degree as usize, width));
            for (own, (leaf, path)) in (0..).zip(&proofs) {
                assert!(path.len() <= shape.path_len(0));
                for index in (0..count).filter(|&index| shape.path_len(index) == path.len()) {
                    let reached = root_from(shape, &context, index, leaf, path) == root;
                    assert_eq!(reached, index == own, "{shape:?}: leaf {own} at {index}");
                }
            }
        }
    }
}

#[test]
fn the_largest_trees_build_and_verify() {
    let context = Context::new([4; 32]);
    for (count, degree) in [(65_536, 2), (65_535, 2), (32_769, 2), (65_536, 3)] {
        let shape = Shape::new(count, degree, 16);
        let (root, proofs) = build(shape, &context, &payloads(count));
        for index in [0, 1, count / 2, count - 2, count - 1] {
            let (leaf, path) = &proofs[index as usize];
            assert_eq!(root_from(shape, &context, index, leaf, path), root);
        }
    }
}

#[test]
fn repeating_the_last_leaf_gives_another_root() {
    let context = Context::new([5; 32]);
    let [a, b, c] = [[1; 4], [2; 4], [3; 4]];
    let (three, _) = build(Shape::new(3, 2, 32), &context, &[a, b, c]);
    let (four, _) = build(Shape::new(4, 2, 32), &context, &[a, b, c, c]);
    assert_ne!(three, four);
}

#[test]
fn trees_built_together_equal_those_built_alone() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut trees: [Tree; 9] = Default::default();
    for _ in 0..100 {
        let plans: [_; 9] = core::array::from_fn(|_| {
            let count = rng.u32(1..20);
            let shape = Shape::new(count, rng.u32(2..6), [16, 20, 32][rng.usize(..3)]);
            (shape, Context::new([rng.u8(..); 32]), payloads(count))
        });
        let leaves =
            plans.iter().flat_map(|(_, context, all)| all.iter().map(|it| leaf(context, it)));
        let planned = trees.iter_mut().zip(&plans).map(|(tree, plan)| (tree, plan.0, &plan.1));
        Tree::build_all(&mut Vec::from_iter(planned), leaves);
        for (tree, (shape, context, payloads)) in trees.iter().zip(&plans) {
            let (root, proofs) = build(*shape, context, payloads);
            assert_eq!(*tree.root(), root);
            for (index, (_, expected)) in (0..).zip(proofs) {
                let mut path = vec![0; expected.len()];
                tree.write_path(*shape, index, &mut path);
                assert_eq!(path, expected);
            }
        }
    }
}

#[test]
fn a_node_cannot_be_presented_as_a_leaf() {
    let context = Context::new([6; 32]);
    let (root, proofs) = build(Shape::new(2, 2, 32), &context, &payloads(2));
    let children = [proofs[0].0, proofs[1].0].concat();
    let node = context.node(1, 0, &children);
    assert_eq!(node.digest(), root);
    // The same bytes, trailer and all-zero subject: only the leading byte tells the two apart.
    assert_ne!(Message { prefix: context.leaf_prefix(&[0; 31]), ..node }.digest(), root);
}

#[test]
fn proven_tree_agrees_with_climbing_under_mutation_and_reordering() {
    let mut rng = fastrand::Rng::with_seed(3);
    let context = Context::new([8; 32]);
    let mut proven = ProvenTree::default();
    for _ in 0..600 {
        let count = rng.u32(1..80);
        let shape =
            Shape::new(count, [2, 2, 3, 5, 99][rng.usize(..5)], [16, 20, 32][rng.usize(..3)]);
        let (root, proofs) = build(shape, &context, &payloads(count));
        let first = rng.u32(..count);
        let (leaf, path) = &proofs[first as usize];
        proven.reset(shape, first, &climb(shape, &context, first, leaf, path), path);
        assert!(proven.heap_bytes() <= 3 * shape.nodes() * shape.width(), "it kept a larger tree");
        for _ in 0..3 * count {
            let index = rng.u32(..count);
            let (mut leaf, mut path) = proofs[index as usize].clone();
            let path_len = path.len();
            match rng.u8(..4) {
                0 => leaf[rng.usize(..32)] ^= 1,
                1 if path_len > 0 => path[rng.usize(..path_len)] ^= 1,
                _ => {}
            }
            let alone = root_from(shape, &context, index, &leaf, &path) == root;
            let (mut prehash, earlier) = ([Prehash::new(&leaf)], rng.u32(..=count).wrapping_sub(1));
            hash_ancestors(&mut prehash, |_| {
                Some((Branch { shape, context: &context, index, path: &path }, earlier))
            });
            let climbed = climb_from(shape, &context, index, prehash[0].hashed(), &path);
            assert_eq!(*climbed.root(), root_from(shape, &context, index, &leaf, &path));
            assert_eq!(
                proven.prove(shape, &context, index, &prehash[0], &path),
                alone,
                "{shape:?}"
            );
        }
    }
}

#[test]
fn a_precomputed_collision_fails_under_fresh_salts() {
    let shape = Shape::new(2, 2, 3);
    let known = Context::new([9; 32]);
    let mut seen = HashMap::new();
    let (honest, forged) = (0u32..)
        .map(u32::to_be_bytes)
        .find_map(|p| Some((seen.insert(leaf(&known, &p).digest()[..3].to_vec(), p)?, p)))
        .unwrap();
    let forgery_passes = |context: &Context| {
        let (root, proofs) = build(shape, context, &[honest, [0; 4]]);
        root_from(shape, context, 0, &leaf(context, &forged).digest(), &proofs[0].1) == root
    };
    assert!(forgery_passes(&known));
    let fresh = (0u32..100_000).map(|salt| Context::new(Sha256::digest(salt.to_be_bytes()).into()));
    assert_eq!(fresh.filter(forgery_passes).count(), 0);
}
