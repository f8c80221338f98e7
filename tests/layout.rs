//! The shape of `src`: who may use whom, how large a folder may be, and that each file says what it is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, Visibility, visit::Visit};

/// In each of these folders, a module uses only those before it. `docs/architecture.md` has the map.
const LAYERS: [(&str, &str); 5] = [
    (
        "",
        "protobuf connection cache cluster server webhook controller owners crds quota operator testing",
    ),
    (
        "cache",
        "sorted status scope record codec watch store view sets simulation",
    ),
    ("controller", "leader metrics reconcile runtime"),
    (
        "quota",
        "values evaluators workers census replenish shared enforce accountant",
    ),
    (
        "operator",
        "rules blocked state admission controllers read_api cli",
    ),
];
const MAX_FOLDER_ENTRIES: usize = 13;

/// A module's path below the crate, or a path as it is written.
type Segments = Vec<String>;

/// What one file imports and mentions, apart from its tests.
#[derive(Default)]
struct Module {
    /// By the name that each gets here.
    imports: BTreeMap<String, Segments>,
    re_exports: BTreeSet<String>,
    /// Paths in code that start with `crate`, `super` or `self`.
    mentions: Vec<Segments>,
    has_purpose: bool,
}

impl Module {
    fn add_imports(&mut self, tree: &UseTree, mut path: Segments, is_re_export: bool) {
        let (original, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_imports(&step.tree, path, is_re_export);
            }
            UseTree::Group(group) => {
                for item in &group.items {
                    self.add_imports(item, path.clone(), is_re_export);
                }
                return;
            }
            UseTree::Glob(_) => return self.mentions.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if original != "self" {
            path.push(original.to_string());
        }
        let name = name.unwrap_or_else(|| path.last().unwrap().clone());
        if is_re_export {
            self.re_exports.insert(name.clone());
        }
        self.imports.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if module.ident == "tests" => {}
            Item::Use(import) => {
                let is_re_export = !matches!(import.vis, Visibility::Inherited);
                self.add_imports(&import.tree, Vec::new(), is_re_export);
            }
            other => syn::visit::visit_item(self, other),
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter();
        self.mentions
            .push(segments.map(|step| step.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read() -> Self {
        let mut all = Self(BTreeMap::new());
        all.read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
        all
    }

    fn read_folder(&mut self, folder: &Path, parent: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let file = entry.unwrap().path();
            let name = file.file_stem().unwrap().to_str().unwrap();
            let path = match name {
                "main" if parent.is_empty() => continue,
                "lib" | "mod" => parent.to_vec(),
                _ => [parent, &[name.into()]].concat(),
            };
            if file.is_dir() {
                self.read_folder(&file, &path);
            } else if file.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&file).unwrap();
                let mut module = Module {
                    has_purpose: text.starts_with("//! "),
                    ..Module::default()
                };
                module.visit_file(&syn::parse_file(&text).unwrap());
                self.0.insert(path, module);
            }
        }
    }

    /// The module that defines what a path in `from` names, through any re-exports. `None` for
    /// other crates' items and local names.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let mut module = from.to_vec();
        for (position, step) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(step)].concat();
            match step.as_str() {
                "crate" => module.clear(),
                "super" => module.truncate(module.len() - 1),
                "self" if path.len() > 1 => {}
                _ if self.0.contains_key(&child) && position + 1 < path.len() => module = child,
                _ => {
                    let import = self.0[&module].imports.get(step);
                    return match import {
                        _ if position == 0 && import.is_none() => None,
                        // `use kube;` and the like.
                        Some(import) if import[0] == *step => None,
                        Some(import) => {
                            self.resolve(&module, &[import, &path[position + 1..]].concat())
                        }
                        None if self.0.contains_key(&child) => Some(child),
                        None => Some(module),
                    };
                }
            }
        }
        Some(module)
    }

    /// For each folder, which of its entries uses which, with one example. The folder's own
    /// `mod.rs` is the entry `mod`.
    fn uses(&self) -> BTreeMap<String, BTreeMap<(String, String), String>> {
        let mut folders = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (user, module) in &self.0 {
            let imports = module
                .imports
                .iter()
                .map(|(name, path)| (path, module.re_exports.contains(name)));
            let mentions = module.mentions.iter().map(|path| (path, false));
            for (path, is_re_export) in imports.chain(mentions) {
                let Some(used) = self.resolve(user, path) else {
                    continue;
                };
                // To pass on what a child defines is not to use it.
                if used == *user || (is_re_export && used.starts_with(user)) {
                    continue;
                }
                let shared = user
                    .iter()
                    .zip(&used)
                    .take_while(|(one, other)| one == other)
                    .count();
                let entry = |path: &Segments| path.get(shared).cloned().unwrap_or("mod".into());
                let example = format!("{} uses {}", user.join("/"), path.join("::"));
                let folder = folders.entry(user[..shared].join("/")).or_default();
                folder.entry((entry(user), entry(&used))).or_insert(example);
            }
        }
        folders
    }
}

#[test]
fn no_module_uses_one_below_it() {
    let uses = Crate::read().uses();
    let mut upward = Vec::new();
    for (folder, layers) in LAYERS {
        let layers: Vec<&str> = layers.split(' ').collect();
        let rank = |name: &String| layers.iter().position(|layer| layer == name);
        for layer in &layers {
            let is_known = uses[folder]
                .keys()
                .any(|(user, used)| user == layer || used == layer);
            if !is_known {
                upward.push(format!("{folder}/{layer} is not there"));
            }
        }
        for ((user, used), example) in &uses[folder] {
            if rank(user).is_some() && rank(user) < rank(used) {
                upward.push(example.clone());
            }
        }
    }
    assert!(upward.is_empty(), "{}", upward.join("\n"));
}

#[test]
fn there_are_no_import_cycles() {
    let mut in_cycles = Vec::new();
    for mut uses in Crate::read().uses().into_values() {
        // What uses nothing that is left, or is used by nothing that is left, is in no cycle.
        loop {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = uses.keys().cloned().unzip();
            let before = uses.len();
            uses.retain(|(from, to), _| used.contains(from) && users.contains(to));
            if uses.len() == before {
                break;
            }
        }
        in_cycles.extend(uses.into_values());
    }
    assert!(in_cycles.is_empty(), "{}", in_cycles.join("\n"));
}

#[test]
fn no_folder_has_more_than_about_a_dozen_entries() {
    let mut sizes = BTreeMap::<String, usize>::new();
    for path in Crate::read().0.keys() {
        if let Some((_, folder)) = path.split_last() {
            *sizes.entry(folder.join("/")).or_insert(1) += 1;
        }
    }
    sizes.retain(|_, size| *size > MAX_FOLDER_ENTRIES);
    assert!(sizes.is_empty(), "{sizes:?}");
}

#[test]
fn every_module_opens_with_what_it_is_for() {
    let mut modules = Crate::read().0;
    modules.retain(|_, module| !module.has_purpose);
    assert!(modules.is_empty(), "{:?}", modules.keys());
}
