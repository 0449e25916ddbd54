//! Root's sonde, on programs whose owner has set traps in the files that lead from them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;

/// A folder with an ordinary user's stripped `chain`, which links to `chain.debug`. That file is in
/// `secret`, a folder of root's. `commands` then run there, as root.
fn prepare(commands: &str) -> TempDir {
    let folder = user_folder();
    let commands = format!(
        "mkdir -m 755 secret; objcopy --only-keep-debug $0 secret/chain.debug
        objcopy -S --add-gnu-debuglink=secret/chain.debug $0 chain; chown {USER}:{USER} chain
        {commands}"
    );
    let shell = program("sh").args(["-ec", &commands, &workload_path("chain")]);
    shell.dir(&folder).run();
    folder
}

fn chain_in(folder: &TempDir) -> Cmd {
    program(folder.path().join("chain").display()).args(["plain", "1"])
}

#[test]
fn a_path_in_a_program_leads_only_where_its_owner_can_go() {
    needs!(Compiler);
    let functions = repository("tracer/tests/workloads/functions.c");
    let folder = prepare(&format!(
        "ln -s secret/chain.debug; cd secret; cc -g -gsplit-dwarf -c {}; cd ..
        cc secret/functions.o -o split; chown {USER}:{USER} split",
        functions.display()
    ));
    let probe = format!("uprobe:{}/split:add", folder.path().display());
    let outputs = || {
        let listing = sonde(["-lv", &probe]).run();
        (trace(BY_STACK, chain_in(&folder)), listing)
    };
    let (stacks, listing) = outputs();
    stacks.has("middle");
    listing.has("left");
    // Anybody could read the files, if they could get to them.
    let private = fs::Permissions::from_mode(0o700);
    fs::set_permissions(folder.path().join("secret"), private).unwrap();
    let (stacks, listing) = outputs();
    stacks.has("getppid").lacks("middle");
    listing.has(":add").lacks("left");
}

#[test]
fn pipes_devices_and_holes_are_passed_over() {
    let folder = prepare("mkfifo chain.debug; mkdir .debug; ln -s /dev/zero .debug/chain.debug");
    let out = trace(BY_STACK, chain_in(&folder));
    out.has("getppid").lacks("middle");

    // Its table of symbols now claims to fill a terabyte of holes.
    let folder = prepare(
        r#"cp $0 chain; index=$(readelf -SW chain | sed -n 's/.*\[ *\([0-9]*\)\] .symtab.*/\1/p')
        headers=$(readelf -h chain | sed -n 's/.*Start of section headers: *\([0-9]*\).*/\1/p')
        printf '\0\0\0\0\300\0\0\0' | dd of=chain bs=1 seek=$((headers + 64 * index + 32)) conv=notrunc
        truncate -s 1T chain"#,
    );
    let out = trace(BY_STACK, chain_in(&folder));
    out.has("getppid").lacks("middle");
}

#[test]
fn a_file_system_that_never_answers_is_given_up() {
    let folder = prepare("mkdir .debug");
    let mount = "exec 9<>/dev/fuse
        mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0,allow_other none .debug
        exec \"$@\"";
    let tracer = script(BY_STACK.replace("$1", "cpid")).child(chain_in(&folder));
    let tracer = tracer.under(["unshare", "-m", "sh", "-ec", mount, "sh"]);
    tracer.dir(&folder).run().has("getppid").lacks("middle");
}
