"""Which threads run a body that is not mapped onto every launched axis, and which feed a Reduce.

Along such an axis all threads would do the same thing, so the first does it alone. That is not so
where the body uses a param of which the threads along the axis hold their own values.
"""

from __future__ import annotations

from ._mappings import BLOCK_AXES, Axes
from ._statements import If, Lambda, LocalArray, Param, Reduce
from ._tree import SCOPES, Node, Tree, axes_named


class Roles:
    def __init__(self, tree: Tree) -> None:
        params = tree.program.params
        self._state = set(params) - tree.counters
        self._shared = {n for n, p in params.items() if isinstance(p, LocalArray) and p.shared}
        self._sites = [node for node in tree.nodes if node.isa(Lambda, Reduce)]
        self._launched = frozenset().union(*(node.dealing.axes for node in tree.nodes))
        if any(node.scope == SCOPES["warp"] for node in tree.nodes):
            self._launched |= SCOPES["warp"]
        #: The axes along which each site does work of its own, and those along which it runs.
        self._own = {site: self._own_axes(site) for site in self._sites}
        self._runs = dict(self._own)
        #: The axes along which each param has a value.
        self._held = dict.fromkeys(self._state, Axes())
        for name, param in params.items():
            if isinstance(param, Param) and isinstance(param.initial, str):
                self._held[name] = axes_named(tree.macros.names(param.initial))
        # A condition only reads. So it first repeats the bodies under it where its params
        # differ, and then needs those params set wherever such a body runs.
        self._spread(conditions_follow=True)
        self._spread(conditions_follow=False)
        self._feeders = {site: self._find_feeders(site) for site in self._sites if site.scope}

    def once_along(self, site: Node) -> list[str]:
        """Return the axes along which only the first thread or block runs a body."""
        return sorted(self._launched - self._runs[site])

    def tracked(self, reduce: Node) -> bool:
        """Return whether only the threads that ran some body have a value for this Reduce."""
        return bool(self._feeders[reduce])

    def feeds(self, site: Node) -> list[str]:
        """Return the params for whose Reduce a thread has a value once it has run `site`."""
        return sorted({r.operands[0] for r, feeders in self._feeders.items() if site in feeders})

    def split_along(self, reduce: Node) -> list[str]:
        """Return the axes along which several blocks or warps each reduce a part of one whole."""
        dealings = [node.dealing for node in reduce.ancestors]
        axes = self._runs[reduce] - reduce.mapped - reduce.scope
        axes |= {each.block for each in dealings if each.block and each.thread in reduce.scope}
        if reduce.scope == SCOPES["warp"]:
            axes |= reduce.scope & self._runs[reduce]
        return sorted(axes & self._launched)

    def _own_axes(self, site: Node) -> Axes:
        conditions = (node.names for node in site.ancestors if node.isa(If))
        return site.mapped | axes_named(site.names.union(*conditions))

    def _used(self, site: Node) -> set[str]:
        return set(site.operands) if site.scope else self._state & site.names

    def _tested(self, site: Node) -> set[str]:
        """Return the params that decide whether a site is reached."""
        conditions = (node.names for node in site.ancestors if node.isa(If))
        reduced = (node.operands for node in site.ancestors if node.isa(Reduce))
        return self._state & set[str]().union(*conditions, *reduced)

    def _spread(self, conditions_follow: bool) -> None:
        before = None
        while before != (now := (dict(self._runs), dict(self._held))):
            before = now
            for site in self._sites:
                used, tested = self._used(site), self._tested(site)
                for name in used | tested if conditions_follow else used:
                    self._runs[site] |= self._held[name]
                for name in used if conditions_follow else used | tested:
                    copies = set(BLOCK_AXES) if name in self._shared else self._launched
                    self._held[name] |= self._runs[site] & copies

    def _find_feeders(self, reduce: Node) -> list[Node]:
        """Return the earlier sites that give a thread something to add.

        A body that is only repeated in the scope's threads, such as "sum = 0", is not one of
        them. It may pass a value from one param to another, though.
        """
        earlier = self._sites[: self._sites.index(reduce)]
        bodies = [site for site in earlier if not site.scope]
        repeated = [s for s in bodies if (self._runs[s] - self._own[s]) & reduce.scope]
        sources = set(reduce.operands)
        for site in reversed(repeated):
            if sources & self._used(site):
                sources |= self._used(site) - self._shared
        previous = [site for site in earlier if site.operands == reduce.operands]
        # The children of an earlier Reduce use its result, and add nothing new.
        feeders = [
            site
            for site in bodies
            if site not in repeated and sources & self._used(site)
            if not set(previous) & set(site.ancestors)
        ]
        if previous and not set(feeders) & set(earlier[earlier.index(previous[-1]) :]):
            # Each warp's result counts once in a Reduce over the block.
            feeders += previous[-1:] * (previous[-1].scope < reduce.scope)
        return feeders
