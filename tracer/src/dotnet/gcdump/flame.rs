//! Retained memory as a profile: each object lies on those that alone keep it alive.

use sonde_dotnet::heap::{Dominators, Snapshot, TypeTree, brief_type_name};
use sonde_report::profile::{About, Kind, Profile, StackId, ThreadId, Unit};

pub fn retained(snapshot: &Snapshot) -> Profile {
    let graph = &snapshot.graph;
    let mut profile = Profile::new(About {
        title: format!("Retained memory {}", snapshot.process_name),
        unit: Unit::Bytes,
        start: snapshot.taken_at,
        ..About::default()
    });
    let dominators = Dominators::new(graph);
    // What cannot be reached stays on the root's branch.
    let (mut tree, mut branches) = (
        TypeTree::new(graph.type_of(graph.root)),
        vec![0; graph.len()],
    );
    for (node, dominator) in dominators.tree() {
        branches[node as usize] = tree.step(branches[dominator as usize], graph.type_of(node));
    }
    let mut bytes = vec![0u64; tree.branches.len()];
    for node in graph.nodes() {
        bytes[branches[node as usize] as usize] += graph.size(node);
    }

    let mut stacks = vec![StackId::EMPTY];
    for &(parent, ty) in &tree.branches[1..] {
        let ty = graph.ty(ty);
        let kind = if ty.name.starts_with('[') {
            Kind::Label
        } else {
            Kind::Jit
        };
        let frame = profile.frame(&brief_type_name(&ty.name), kind, &ty.module);
        stacks.push(profile.call(stacks[parent as usize], frame));
    }
    let frame = profile.frame("[not reachable]", Kind::Label, "");
    stacks[0] = profile.call(StackId::EMPTY, frame);
    for (stack, bytes) in stacks.into_iter().zip(bytes) {
        profile.add(ThreadId::UNKNOWN, stack, bytes, None);
    }
    profile
}
