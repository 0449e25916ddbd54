//! .NET assemblies, their precompiled code and their PDBs.

use sonde_fuzz::{drain, keep, seeds};

use crate::assembly::{Assembly, Pdb, Table, token};
use crate::runtime::dotnet::precompiled::Precompiled;

/// Of each table.
const ROWS: u32 = 24;

pub fn seeds() -> Vec<Vec<u8>> {
    let [own, _] = seeds::assembly("leaks");
    let precompiled =
        |version| seeds::of_dotnet(version, "System.Runtime.CompilerServices.VisualC.dll");
    vec![own, precompiled(8), precompiled(10)]
}

pub fn read(input: &[u8]) -> bool {
    let Some(assembly) = Assembly::new(input.to_vec().into()) else {
        return false;
    };
    keep((assembly.stamp(), assembly.symbols(|_| None)));
    if let Some(code) = Precompiled::new(&assembly) {
        for rva in (0..input.len() as u64)
            .step_by(16)
            .filter_map(|at| assembly.rva_of(at))
        {
            keep(code.find(rva).map(|found| code.il_offset(&found, rva)));
        }
    }
    let Some(metadata) = assembly.metadata() else {
        return false;
    };
    use Table::{Field, MemberRef, MethodDef, MethodSpec, TypeDef, TypeRef, TypeSpec};
    for row in 0..ROWS {
        let tables = [
            TypeRef, TypeDef, Field, MethodDef, MemberRef, TypeSpec, MethodSpec,
        ];
        drain(tables.map(|table| metadata.name(token(table, row))));
        drain([Field, MethodDef].map(|table| metadata.members(token(TypeDef, row), table)));
        keep((
            metadata.field_type(token(Field, row)),
            metadata.literal(row),
        ));
    }
    true
}

pub fn pdbs() -> Vec<Vec<u8>> {
    Vec::from_iter(["leaks", "chain"].map(|name| seeds::assembly(name)[1].clone()))
}

pub fn pdb(input: &[u8]) -> bool {
    Pdb::new(input.to_vec().into()).is_some_and(|pdb| {
        keep(pdb.guid());
        let line = |row| {
            pdb.line(
                token(Table::MethodDef, row),
                [5, u32::MAX][row as usize % 2],
            )
        };
        (0..ROWS).filter_map(line).count() > 0
    })
}
