//! The columns of each metadata table. A table's place depends on the width of all before it.

use Column::{Blob, Coded, Guid, Row, Text, U16, U32};
use Table::*;

/// The top byte of a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Table {
    Module, TypeRef, TypeDef, FieldPtr, Field, MethodPtr, MethodDef, ParamPtr, Param,
    InterfaceImpl, MemberRef, Constant, CustomAttribute, FieldMarshal, DeclSecurity, ClassLayout,
    FieldLayout, StandAloneSig, EventMap, EventPtr, Event, PropertyMap, PropertyPtr, Property,
    MethodSemantics, MethodImpl, ModuleRef, TypeSpec, ImplMap, FieldRva, EncLog, EncMap, Assembly,
    AssemblyProcessor, AssemblyOs, AssemblyRef, AssemblyRefProcessor, AssemblyRefOs, File,
    ExportedType, ManifestResource, NestedClass, GenericParam, MethodSpec, GenericParamConstraint,
    Document = 0x30, MethodDebugInformation,
    /// A tag that no table has.
    Unused = 0x3f,
}

#[derive(Debug, Clone, Copy)]
pub enum Column {
    U16,
    U32,
    Text,
    Guid,
    Blob,
    Row(Table),
    /// A row of one of these tables, which the low bits choose.
    Coded(&'static [Table]),
}

const TYPE: Column = Coded(&[TypeDef, TypeRef, TypeSpec]);
const METHOD: Column = Coded(&[MethodDef, MemberRef]);
const IMPLEMENTATION: Column = Coded(&[File, AssemblyRef, ExportedType]);
#[rustfmt::skip]
const HAS_ATTRIBUTE: Column = Coded(&[
    MethodDef, Field, TypeRef, TypeDef, Param, InterfaceImpl, MemberRef, Module, DeclSecurity,
    Property, Event, StandAloneSig, ModuleRef, TypeSpec, Assembly, AssemblyRef, File, ExportedType,
    ManifestResource, GenericParam, GenericParamConstraint, MethodSpec,
]);

/// In the order of their numbers.
#[rustfmt::skip]
pub const TABLES: &[(Table, &[Column])] = &[
    (Module, &[U16, Text, Guid, Guid, Guid]),
    (TypeRef, &[Coded(&[Module, ModuleRef, AssemblyRef, TypeRef]), Text, Text]),
    (TypeDef, &[U32, Text, Text, TYPE, Row(Field), Row(MethodDef)]),
    (FieldPtr, &[Row(Field)]),
    (Field, &[U16, Text, Blob]),
    (MethodPtr, &[Row(MethodDef)]),
    (MethodDef, &[U32, U16, U16, Text, Blob, Row(Param)]),
    (ParamPtr, &[Row(Param)]),
    (Param, &[U16, U16, Text]),
    (InterfaceImpl, &[Row(TypeDef), TYPE]),
    (MemberRef, &[Coded(&[TypeDef, TypeRef, ModuleRef, MethodDef, TypeSpec]), Text, Blob]),
    (Constant, &[U16, Coded(&[Field, Param, Property]), Blob]),
    (CustomAttribute, &[HAS_ATTRIBUTE, Coded(&[Unused, Unused, MethodDef, MemberRef, Unused]), Blob]),
    (FieldMarshal, &[Coded(&[Field, Param]), Blob]),
    (DeclSecurity, &[U16, Coded(&[TypeDef, MethodDef, Assembly]), Blob]),
    (ClassLayout, &[U16, U32, Row(TypeDef)]),
    (FieldLayout, &[U32, Row(Field)]),
    (StandAloneSig, &[Blob]),
    (EventMap, &[Row(TypeDef), Row(Event)]),
    (EventPtr, &[Row(Event)]),
    (Event, &[U16, Text, TYPE]),
    (PropertyMap, &[Row(TypeDef), Row(Property)]),
    (PropertyPtr, &[Row(Property)]),
    (Property, &[U16, Text, Blob]),
    (MethodSemantics, &[U16, Row(MethodDef), Coded(&[Event, Property])]),
    (MethodImpl, &[Row(TypeDef), METHOD, METHOD]),
    (ModuleRef, &[Text]),
    (TypeSpec, &[Blob]),
    (ImplMap, &[U16, Coded(&[Field, MethodDef]), Text, Row(ModuleRef)]),
    (FieldRva, &[U32, Row(Field)]),
    (EncLog, &[U32, U32]),
    (EncMap, &[U32]),
    (Assembly, &[U32, U16, U16, U16, U16, U32, Blob, Text, Text]),
    (AssemblyProcessor, &[U32]),
    (AssemblyOs, &[U32, U32, U32]),
    (AssemblyRef, &[U16, U16, U16, U16, U32, Blob, Text, Text, Blob]),
    (AssemblyRefProcessor, &[U32, Row(AssemblyRef)]),
    (AssemblyRefOs, &[U32, U32, U32, Row(AssemblyRef)]),
    (File, &[U32, Text, Blob]),
    (ExportedType, &[U32, U32, Text, Text, IMPLEMENTATION]),
    (ManifestResource, &[U32, U32, Text, IMPLEMENTATION]),
    (NestedClass, &[Row(TypeDef), Row(TypeDef)]),
    (GenericParam, &[U16, U16, Coded(&[TypeDef, MethodDef]), Text]),
    (MethodSpec, &[METHOD, Blob]),
    (GenericParamConstraint, &[Row(GenericParam), TYPE]),
    (Document, &[Blob, Guid, Blob, Guid]),
    (MethodDebugInformation, &[Row(Document), Blob]),
];

impl Table {
    pub fn of(token: u32) -> Option<Self> {
        let mut tables = TABLES.iter().map(|&(table, _)| table);
        tables.find(|&table| table as u32 == token >> 24)
    }
}

/// How many low bits of a coded index choose among `tables`.
pub fn tag_bits(tables: &[Table]) -> u32 {
    tables.len().next_power_of_two().trailing_zeros()
}
