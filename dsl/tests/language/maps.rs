//! Maps and aggregations.

use crate::harness::*;

#[test]
fn a_map_may_be_read_before_the_probe_that_types_it() {
    gives(
        r#"begin { $v = @m[1]; print($v.1); if (@m[2].0) { print(1); } } begin { @m[1] = (5, "x"); }"#,
        " @m[1]=(5,x)",
    );
    body(
        "@x = @x + 1; $v = @y; @y = $v + 2; @z = (@x, 1)",
        "@x=1 @y=2 @z=(1,1)",
    );
}

#[test]
fn keys_widen() {
    body(
        r#"@m["a", 1] = 1; @m[str_concat("a", ""), (int64)1] += 1; @m["longer", -300] = 7"#,
        "@m[(a,1)]=2 @m[(longer,-300)]=7",
    );
}

#[test]
fn updates_in_place() {
    body(
        "print((@n++, ++@n, @n--)); @m[1] += 5; @m[1] *= 3; @m[1] -= 20; @m[1] /= 2",
        "(0,2,2) @n=1 @m[1]=-2",
    );
    body("@p = (int16 *)8; @p += 2; @p--", "@p=10");
}

#[test]
fn membership() {
    body(
        "@m[1] = 0; print((has_key(@m, 1), has_key(@m, 2), len(@m), delete(@m, 2), delete(@m[1]), len(@m)))",
        "(true,false,1,false,true,0)",
    );
    body(
        r#"@m[1] = "one"; $v = "none"; print((find(@m, 2, $v), $v)); print((find(@m, 1, $v), $v)); delete(@m, 1)"#,
        "(false,none) (true,one)",
    );
    body(
        "@s = 1; delete(@s); @h[1] = hist(1); print(has_key(@h, 1)); delete(@h, 1)",
        "true",
    );
}

#[test]
fn loops_over_maps() {
    body(
        "@m[1, 2] = count(); @m[3, 4] = count(); for ($kv : @m) { print($kv); delete(@m, $kv.0); }",
        "((1,2),1) ((3,4),1)",
    );
}

#[test]
fn aggregations_can_be_read() {
    body(
        "@s = sum(5); @s = sum(-9); @l = min(3); @l = min(-1); print((@s, @l, @s < 0))",
        "(-4,-1,true) @s=-4 @l=-1",
    );
}

/// The definition in `MapValue::Histogram`, the slow way.
fn bucket(value: i64, bits: u32) -> i64 {
    let per_power = 1 << bits;
    match value {
        ..0 => 0,
        _ if value < per_power => 1 + value,
        _ => {
            let extra = value.ilog2() - bits;
            1 + per_power + i64::from(extra) * per_power + ((value >> extra) - per_power)
        }
    }
}

#[test]
fn histogram_buckets_match_their_definition() {
    let mut random = fastrand::Rng::with_seed(1);
    for bits in 0..=5 {
        let edges = (0..63).flat_map(|power| [(1 << power) - 1, 1 << power]);
        let others: Vec<_> = (0..40)
            .map(|_| random.i64(..) >> random.u32(..64))
            .collect();
        let values: Vec<i64> = edges.chain(others).chain([i64::MIN, i64::MAX]).collect();
        let statements = (0..)
            .zip(&values)
            .map(|(n, value)| format!("@h{n} = hist({value} + pid, {bits});"));
        let rows = (0..)
            .zip(&values)
            .map(|(n, &value)| format!("@h{n}=[({}, 1)]", bucket(value, bits)));
        body(
            &statements.collect::<String>(),
            &rows.collect::<Vec<_>>().join(" "),
        );
    }
}

#[test]
fn linear_buckets() {
    let statements =
        [-11, -10, -8, -7, -2, -1, 99].map(|value| format!("@ = lhist({value} + pid, -10, 0, 3);"));
    body(
        &statements.concat(),
        "@=[(0, 1), (1, 2), (2, 1), (3, 1), (4, 2)]",
    );
}

#[test]
fn a_branch_that_cannot_run_still_types_its_maps() {
    body(
        r#"if (false) { @m[1] = (1, "x"); fail("no"); } for $kv : @m { print($kv.1.1); } print(@m[0].0)"#,
        "0",
    );
}

#[test]
fn one_name_can_aggregate_with_and_without_a_key() {
    body(
        "@[1] = count(); @ = sum(5); @[1] = count(); @ = sum(2)",
        "@[1]=2 @=7",
    );
}

#[test]
fn what_only_depends_on_itself_is_an_integer() {
    body(
        "@s = @s + 1; @m = sum(@s); @m = sum(@m); @k[@s, \"a\"] = @k[@s, \"a\"] + 1",
        "@s=1 @m=2 @k[(1,a)]=1",
    );
    body(
        "let $a; let $b; let $c; $a += 1; $b = $b + 2; @t = ($a, $b, $c)",
        "@t=(1,2,0)",
    );
}
