//! Builds one list of hosts and groups from what several states declare and contain.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use super::reading::{DeclaredHost, Machine};
use super::{Group, Host, Inventory, Network, Options, Origin, Reading, Variables, derived_group, host_name};

const ADDRESS: &str = "ansible_host";
const MAX_TYPES_NAMED: usize = 40;

/// A host whose final name has not been chosen yet.
#[derive(Default)]
struct PendingHost {
    /// The possible names, in order of preference. The host gets the first one that no other host wants.
    names: Vec<String>,
    /// The positions of the states in which the host was found.
    origins: BTreeSet<usize>,
    is_declared: bool,
    has_machine: bool,
    host: Host,
}

impl PendingHost {
    fn target(&self) -> &str {
        self.host.variables.get(ADDRESS).unwrap_or(&self.names[0])
    }
}

/// Whether an address means the same machine in every workspace. Dev and prod may each have their own `db` or
/// 10.0.1.10.
fn is_global(target: &str) -> bool {
    match target.parse() {
        Ok(IpAddr::V4(ip)) => !ip.is_private() && !ip.is_loopback(),
        Ok(IpAddr::V6(ip)) => !ip.is_unique_local() && !ip.is_loopback(),
        Err(_) => target.contains('.'),
    }
}

fn tag_groups(tags: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    tags.iter().map(|(key, value)| derived_group(&["tag", key, value]))
}

/// Adds a host to the groups of its workspace, of its project and of the workspace's tags.
fn add_origin(host: &mut Host, origin: &Origin) {
    if !origin.workspace.is_empty() {
        host.variables.entry("furrow_workspace".into()).or_insert(origin.workspace.clone());
        host.groups
            .extend([["workspace", &origin.workspace], ["project", &origin.project]].map(|it| derived_group(&it)));
        host.groups.extend(tag_groups(&origin.tags));
    }
}

/// The keys that have different values in the two maps.
fn conflicts<'a>(one: &'a Variables, other: &'a Variables) -> Vec<&'a str> {
    one.iter()
        .filter(|(key, value)| other.get(*key).is_some_and(|it| it != *value))
        .map(|(key, _)| key.as_str())
        .collect()
}

#[derive(Default)]
struct Builder {
    pending_hosts: Vec<PendingHost>,
    /// The indexes of the declared hosts, by each of their names and addresses in lower case.
    known_as: HashMap<String, Vec<usize>>,
    /// The names that [`Self::scope_group_variables`] has given to groups.
    scoped_group_names: BTreeSet<String>,
    notes: Vec<String>,
}

impl Builder {
    fn hosts_known_as(&self, word: &str) -> impl Iterator<Item = usize> + use<'_> {
        self.known_as.get(&word.to_lowercase()).into_iter().flatten().copied()
    }

    fn merge(&mut self, name: &str, into: &mut Variables, more: Variables) {
        let keys = conflicts(into, &more).join(", ");
        self.notes.extend(
            (!keys.is_empty()).then(|| format!("{name} is declared with several values of {keys}. The first is used.")),
        );
        more.into_iter().for_each(|(key, value)| _ = into.entry(key).or_insert(value));
    }

    fn declare(&mut self, (at, origin): (usize, &Origin), DeclaredHost { name, groups, variables }: DeclaredHost) {
        let target = variables.get(ADDRESS).unwrap_or(&name).clone();
        let is_same = |it: &PendingHost| {
            let agrees = it.target() == target && conflicts(&it.host.variables, &variables).is_empty();
            it.names[0] == name && (it.origins.contains(&at) || agrees && is_global(&target))
        };
        let same = self.hosts_known_as(&name).find(|&index| is_same(&self.pending_hosts[index]));
        let index = same.unwrap_or_else(|| {
            let names = vec![name.clone(), host_name(&format!("{}.{name}", origin.workspace))];
            self.pending_hosts.push(PendingHost { names, is_declared: true, ..PendingHost::default() });
            self.pending_hosts.len() - 1
        });
        for word in [&name, &target] {
            let known = self.known_as.entry(word.to_lowercase()).or_default();
            known.extend((!known.contains(&index)).then_some(index));
        }
        let mut host = std::mem::take(&mut self.pending_hosts[index].host);
        self.merge(&name, &mut host.variables, variables);
        host.groups.extend(groups);
        add_origin(&mut host, origin);
        self.pending_hosts[index].host = host;
        self.pending_hosts[index].origins.insert(at);
    }

    /// The declared hosts that describe the machine. A name or a private address matches only within the same state.
    fn matching_hosts(&self, at: usize, machine: &Machine, by_name: bool) -> BTreeSet<usize> {
        let in_same_state =
            |word| self.hosts_known_as(word).filter(move |&index| self.pending_hosts[index].origins.contains(&at));
        let public = machine.addresses.public.iter().flat_map(|address| self.hosts_known_as(address));
        let found: BTreeSet<_> = match by_name {
            true => in_same_state(&host_name(&machine.name)).collect(),
            false => {
                public.chain(machine.addresses.private.iter().flat_map(|address| in_same_state(address))).collect()
            }
        };
        found.into_iter().filter(|&index| !self.pending_hosts[index].has_machine).collect()
    }

    fn add_machine(
        &mut self,
        (at, origin): (usize, &Origin),
        machine: &Machine,
        mut hosts: BTreeSet<usize>,
        network: Network,
    ) {
        let [public, private] = [&machine.addresses.public, &machine.addresses.private].map(|all| all.first());
        let address = if network == Network::Public { public.or(private) } else { private.or(public) };
        if hosts.is_empty() {
            let (name, workspace) = (&machine.name, &origin.workspace);
            let keyed = machine.key.as_ref().map(|key| format!("{name}-{key}"));
            let resource = machine.address.replace(['"', ']'], "").replace('[', ".");
            let placed = [name, keyed.as_ref().unwrap_or(name), &resource].map(|name| format!("{workspace}.{name}"));
            let placed = placed.into_iter().filter(|_| !workspace.is_empty());
            let names = [name.clone()].into_iter().chain(keyed.clone()).chain(placed).chain([resource.clone()]);
            let names = names.map(|name| host_name(&name)).collect();
            self.pending_hosts.push(PendingHost { names, ..PendingHost::default() });
            hosts.insert(self.pending_hosts.len() - 1);
            self.notes.extend(
                address.is_none().then(|| format!("{} has no address, so Ansible will try its name.", machine.address)),
            );
        }
        for index in hosts {
            let pending = &mut self.pending_hosts[index];
            // A host that is declared by its address or DNS name is reached by that name, as its author intends.
            let needs_address = !pending.is_declared || !pending.names[0].contains(['.', ':']);
            let facts = [
                (ADDRESS, address.filter(|_| needs_address)),
                ("furrow_name", Some(&machine.name)),
                ("furrow_type", Some(&machine.kind)),
                ("furrow_resource", Some(&machine.address)),
                ("furrow_public_address", public),
                ("furrow_private_address", private),
            ];
            for (key, value) in facts.into_iter().filter_map(|(key, value)| Some((key, value?))) {
                pending.host.variables.entry(key.into()).or_insert(value.clone());
            }
            pending.host.groups.extend(tag_groups(&machine.tags));
            (pending.host.tags, pending.has_machine) = (machine.tags.clone(), true);
            pending.origins.insert(at);
            add_origin(&mut pending.host, origin);
        }
    }

    /// Chooses each host's name. A name that several hosts want goes to none of them, so that no host ever takes over
    /// another's name.
    fn name_hosts(&mut self) -> BTreeMap<String, Host> {
        let mut wanted = HashMap::<(String, bool), usize>::new();
        for pending in &self.pending_hosts {
            BTreeSet::from_iter(&pending.names)
                .into_iter()
                .for_each(|it| *wanted.entry((it.clone(), pending.is_declared)).or_default() += 1);
        }
        let (mut hosts, mut shared, mut numbers) = (BTreeMap::new(), BTreeSet::new(), HashMap::new());
        for PendingHost { names, is_declared, mut host, .. } in std::mem::take(&mut self.pending_hosts) {
            // A declared host has priority over a machine that wants the same name.
            let rivals = |name: &String, declared| wanted.get(&(name.clone(), declared)).copied().unwrap_or(0);
            let is_own = |name: &&String| rivals(name, true) + if is_declared { 0 } else { rivals(name, false) } == 1;
            let base = names.iter().find(is_own).unwrap_or(&names[names.len() - 1]);
            let numbered = numbers.entry(base.clone()).or_insert(2..).map(|number| format!("{base}-{number}"));
            let name =
                [base.clone()].into_iter().chain(numbered).find(|name| !hosts.contains_key(name)).unwrap_or_default();
            if name != names[0] {
                host.variables.entry(ADDRESS.into()).or_insert(names[0].clone());
                shared.insert(names[0].clone());
            }
            hosts.insert(name, host);
        }
        self.notes.extend(
            shared.into_iter().map(|name| format!("Several hosts are named {name}, so their names here are longer.")),
        );
        hosts
    }

    /// Moves a state's group variables to copies of its groups that hold only that state's hosts. Otherwise the
    /// variables of dev would reach the hosts of prod. They stay group variables to keep their place in Ansible's order
    /// of precedence.
    fn scope_group_variables(
        &mut self,
        at: usize,
        origin: &Origin,
        declared: &mut [(String, Group)],
    ) -> Vec<(String, Group)> {
        let names =
            BTreeSet::from_iter(declared.iter().flat_map(|(name, it)| it.children.iter().chain([name])).cloned());
        let unique = |name: &String| {
            let base = derived_group(&["vars", &origin.workspace, name]);
            let mut choices = [base.clone()].into_iter().chain((2..).map(|number| format!("{base}_{number}")));
            (name.clone(), choices.find(|it| self.scoped_group_names.insert(it.clone())).unwrap_or_default())
        };
        let scoped: HashMap<_, _> = names.iter().map(unique).collect();
        let scoped_name = |name: &str| scoped[name].clone();
        for host in self.pending_hosts.iter_mut().filter(|it| it.origins.contains(&at)).map(|it| &mut it.host) {
            let own = Vec::from_iter(names.iter().filter(|&name| name == "all" || host.groups.contains(name)));
            host.groups.extend(own.into_iter().map(|name| scoped_name(name)));
        }
        let split = |(name, group): &mut (String, Group)| {
            let children = if name == "all" { &names } else { &group.children };
            let children = children.iter().filter(|&child| child != "all").map(|child| scoped_name(child)).collect();
            (scoped_name(name), Group { children, variables: std::mem::take(&mut group.variables) })
        };
        declared.iter_mut().map(split).collect()
    }

    /// Adds a group, without any child that would form a cycle. One cycle would make Ansible refuse the whole
    /// inventory.
    fn add_group(&mut self, groups: &mut BTreeMap<String, Group>, name: String, group: Group) {
        self.merge(&name, &mut groups.entry(name.clone()).or_default().variables, group.variables);
        for child in group.children {
            let (mut stack, mut below) = (vec![&child], BTreeSet::new());
            while let Some(next) = stack.pop() {
                stack
                    .extend(groups.get(next).filter(|_| !below.contains(next)).into_iter().flat_map(|it| &it.children));
                below.insert(next);
            }
            if below.contains(&name) || child == "all" {
                self.notes
                    .push(format!("The group {child} is left out of {name}, since it would then contain itself."));
            } else {
                groups.entry(child.clone()).or_default();
                groups.entry(name.clone()).or_default().children.insert(child);
            }
        }
    }
}

fn explain_empty_inventory(types: &BTreeSet<String>) -> String {
    if types.is_empty() {
        return "The inventory is empty: no resource was found that could be a host.".into();
    }
    let more = if types.len() > MAX_TYPES_NAMED { ", and more" } else { "" };
    format!(
        "The inventory is empty: there is no ansible_host and no machine of a known type. The resource types seen \
         are {}{more}. To map one, add it to the machine types on the organization's Inventory page, or for a state \
         file give --types a file with a line such as `TYPE: {{name: name, public: ip_address}}`.",
        Vec::from_iter(types.iter().take(MAX_TYPES_NAMED).map(String::as_str)).join(", ")
    )
}

impl Inventory {
    pub fn of(mut states: Vec<(Origin, Reading)>, Options { network, trust_state }: Options) -> Self {
        let (mut builder, mut groups, mut types) = (Builder::default(), BTreeMap::new(), BTreeSet::new());
        let has_several_states = states.len() > 1;
        for (at, (origin, reading)) in states.iter_mut().enumerate() {
            reading.attach();
            types.append(&mut reading.other_types);
            let prefix = if has_several_states { format!("{}: ", origin.workspace) } else { String::new() };
            builder.notes.extend(reading.notes.iter().map(|note| format!("{prefix}{note}")));
            reading.hosts.drain(..).for_each(|host| builder.declare((at, origin), host));
        }
        // Match machines to hosts by address first and by name second, because several machines may have the same name.
        let mut rest = Vec::new();
        for (at, (origin, reading)) in states.iter().enumerate() {
            for machine in &reading.machines {
                match builder.matching_hosts(at, machine, false) {
                    hosts if hosts.is_empty() => rest.push((at, origin, machine)),
                    hosts => builder.add_machine((at, origin), machine, hosts, network),
                }
            }
        }
        for (at, origin, machine) in rest {
            let hosts = builder.matching_hosts(at, machine, true);
            builder.add_machine((at, origin), machine, hosts, network);
        }
        for (at, (origin, Reading { groups: mut declared, .. })) in states.into_iter().enumerate() {
            if has_several_states && declared.iter().any(|(_, group)| !group.variables.is_empty()) {
                let scoped = builder.scope_group_variables(at, &origin, &mut declared);
                declared.extend(scoped);
            }
            declared.into_iter().for_each(|(name, group)| builder.add_group(&mut groups, name, group));
        }
        let hosts = builder.name_hosts();
        builder.notes.extend(hosts.is_empty().then(|| explain_empty_inventory(&types)));
        let mut inventory = Self { hosts, groups, notes: builder.notes };
        if !trust_state {
            inventory.remove_unsafe();
        }
        inventory
    }
}
