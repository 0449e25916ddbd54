use fastrand::Rng;

use super::*;

fn random_graph(rng: &mut Rng) -> Graph {
    let mut graph = Graph::default();
    let types = ["A", "B<é>", "C\u{1f980}[]"].map(|name| graph.add_type(name, "m.dll"));
    let (count, most_edges) = (rng.u32(1..40), rng.usize(1..4));
    for _ in 0..count {
        let edges = Vec::from_iter((0..rng.usize(..=most_edges)).map(|_| rng.u32(..count)));
        let size = 1 + (rng.u64(..1 << 30) >> rng.u32(..30));
        graph.add_node(types[rng.usize(..3)], size, edges);
    }
    graph.root = rng.u32(..count);
    graph
}

fn reachable(graph: &Graph, without: Option<Node>) -> Vec<bool> {
    let (mut seen, mut pending) = (vec![false; graph.len()], vec![graph.root]);
    while let Some(node) = pending.pop() {
        if Some(node) != without && !std::mem::replace(&mut seen[node as usize], true) {
            pending.extend(graph.edges(node));
        }
    }
    seen
}

#[test]
fn an_object_retains_what_is_lost_without_it() {
    for seed in 0..500 {
        let graph = random_graph(&mut Rng::with_seed(seed));
        let (dominators, alive) = (Dominators::new(&graph), reachable(&graph, None));
        let bytes = |is_counted: &dyn Fn(usize) -> bool| -> u64 {
            let nodes = graph.nodes().filter(|&node| is_counted(node as usize));
            nodes.map(|node| graph.size(node)).sum()
        };
        let mut held_by_type = vec![vec![false; graph.len()]; 3];
        for node in graph.nodes().filter(|&node| alive[node as usize]) {
            let left = reachable(&graph, Some(node));
            let is_lost = |other: usize| alive[other] && !left[other];
            assert_eq!(dominators.retained(node), bytes(&is_lost), "seed {seed}");
            let held = &mut held_by_type[graph.type_of(node).index()];
            (0..graph.len()).for_each(|other| held[other] |= is_lost(other));
        }
        for (totals, held) in dominators.by_type(&graph).iter().zip(held_by_type) {
            assert_eq!(totals.retained, bytes(&|node| held[node]), "seed {seed}");
        }
    }
}

#[test]
fn paths_follow_edges_and_none_is_longer_than_it_must_be() {
    for seed in 0..200 {
        let graph = random_graph(&mut Rng::with_seed(seed));
        let (paths, alive) = (Paths::new(&graph), reachable(&graph, None));
        for node in graph.nodes() {
            assert_eq!(paths.to(node).is_some(), alive[node as usize]);
            let Some(path) = paths.to(node) else { continue };
            assert_eq!((path[0], path[path.len() - 1]), (graph.root, node));
            assert!(
                path.windows(2)
                    .all(|it| graph.edges(it[0]).contains(&it[1]))
            );
            let is_near = |&next: &Node| paths.to(next).unwrap().len() <= path.len() + 1;
            assert!(graph.edges(node).iter().all(is_near));
        }
    }
}

/// A cache in the shape of an LRU list, whose entries the last also holds.
#[test]
fn a_long_list_takes_neither_deep_recursion_nor_quadratic_time() {
    let (mut graph, length) = (Graph::default(), 200_000);
    let ty = graph.add_type("Link", "");
    graph.add_node(ty, 8, [1].into_iter().chain(length + 1..=2 * length));
    for node in 1..length {
        graph.add_node(ty, 8, [node + 1]);
    }
    graph.add_node(ty, 8, length + 1..=2 * length);
    for _ in 0..length {
        graph.add_node(ty, 8, []);
    }
    let dominators = Dominators::new(&graph);
    assert_eq!(dominators.retained(1), 8 * u64::from(length));
    let mut tree = TypeTree::new(ty);
    (0..length).fold(0, |branch, _| tree.step(branch, ty));
    assert_eq!(tree.branches.len(), 2);
}

fn file_of(graph: Graph) -> (Snapshot, Vec<u8>) {
    let snapshot = Snapshot {
        addresses: graph.nodes().map(|node| u64::from(node) << 40).collect(),
        graph,
        pid: 7,
        process_name: "shop".into(),
        taken_at: 1_700_000_000_000_000_000,
        gaps: vec!["a gap".into()],
    };
    let bytes = snapshot.to_file().unwrap();
    (snapshot, bytes)
}

#[test]
fn a_file_gives_back_what_was_written() {
    let all_of = |it: &Snapshot| {
        let graph = &it.graph;
        let node = |node| {
            (
                graph.ty(graph.type_of(node)),
                graph.size(node),
                graph.edges(node),
            )
        };
        let nodes = Vec::from_iter(graph.nodes().map(node));
        let facts = (graph.root, it.pid, &it.process_name, it.taken_at, &it.gaps);
        format!("{:?}", (nodes, &it.addresses, facts))
    };
    for seed in 0..200 {
        let (snapshot, bytes) = file_of(random_graph(&mut Rng::with_seed(seed)));
        assert_eq!(
            all_of(&Snapshot::read(&bytes[..]).unwrap()),
            all_of(&snapshot)
        );
    }
}

#[test]
fn a_damaged_file_is_refused_or_can_be_analysed() {
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let (_, mut bytes) = file_of(random_graph(&mut rng));
        let at = rng.usize(..bytes.len());
        assert!(Snapshot::read(&bytes[..at]).is_err());
        bytes[at] = rng.u8(..);
        if let Ok(Snapshot { graph, .. }) = Snapshot::read(&bytes[..]) {
            Dominators::new(&graph).by_type(&graph);
            Paths::new(&graph).grouped(&graph, |_| true);
        }
    }
}

#[test]
fn type_names_are_spelled_as_in_c_sharp() {
    for (given, readable) in [
        ("List`1[Shop.Order][]", "List<Shop.Order>[]"),
        ("Map`2+Entry[K,List`1[V[,]]]", "Map+Entry<K,List<V[,]>>"),
        ("Program+<>c", "Program+<>c"),
    ] {
        assert_eq!(readable_type_name(given), readable);
    }
}
