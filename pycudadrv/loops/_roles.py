"""Which threads run a body that is not mapped onto every launched axis, and which feed a Reduce.

Along such an axis all threads would do the same thing, so the first does it alone. That is not so
where the body uses a param of which the threads along the axis need their own values.
"""

from __future__ import annotations

import itertools

from ._mappings import BLOCK_AXES, Axes
from ._statements import If, Lambda, LocalArray, Reduce
from ._tree import SCOPES, Tree, TreeNode, axes_named


class Roles:
    """A site is a Lambda or a Reduce. Refuses sites that would repeat each other by accident."""

    def __init__(self, tree: Tree) -> None:
        params = tree.program.params
        state = set(params) - tree.counters
        arrays = {name: param for name, param in params.items() if isinstance(param, LocalArray)}
        self._shared = {name for name, array in arrays.items() if array.shared}
        self._sites = [node for node in tree.nodes if node.isa(Lambda, Reduce)]
        self._launched = Axes().union(*(node.dealing.axes for node in tree.nodes))
        if any(node.scope == SCOPES["warp"] for node in tree.nodes):
            self._launched |= SCOPES["warp"]

        #: The axes along which a site does work of its own.
        self._own: dict[TreeNode, Axes] = {}
        #: The params on which it or reaching it depends, and those of them that it may change.
        self._uses: dict[TreeNode, set[str]] = {}
        self._writes: dict[TreeNode, set[str]] = {}
        for site in self._sites:
            around = (node.names for node in site.ancestors if node.isa(If))
            names = Axes().union(*around, () if site.scope else site.names)
            reduced = (node.operands for node in (*site.ancestors, site) if node.isa(Reduce))
            changed = tree.macros.changed(site.code) | (site.names & set(arrays))
            self._uses[site] = state & names.union(*reduced)
            names = names.union(*(tree.initials.get(name, ()) for name in self._uses[site]))
            self._own[site] = site.mapped | axes_named(names)
            self._writes[site] = set(site.operands) if site.scope else state & changed
        self._refuse_accidents()

        #: The axes along which each site runs, and along which each param has a value.
        self._runs = dict(self._own)
        self._held = dict.fromkeys(state, Axes())
        # First, whatever uses a param runs wherever its value may differ. Then whatever sets a
        # param runs wherever it is used.
        self._spread(takes=self._uses, gives=self._writes)
        self._spread(takes=self._writes, gives=self._uses)
        self._feeders = {site: self._find_feeders(site) for site in self._sites if site.scope}

    def once_along(self, site: TreeNode) -> list[str]:
        """Return the axes along which only the first thread or block runs a body, or is reduced."""
        axes = self._launched - self._runs[site]
        if feeders := self._feeders.get(site):
            # Copies of one value count once.
            axes |= (site.scope & self._launched).difference(*(self._own[s] for s in feeders))
            axes -= self._own[site]
        return sorted(axes)

    def tracked(self, reduce: TreeNode) -> bool:
        """Return whether only the threads that ran some body have a value for this Reduce."""
        return bool(self._feeders[reduce])

    def feeds(self, site: TreeNode) -> list[str]:
        """Return the params for whose Reduce a thread has a value once it has run `site`."""
        return sorted({r.operands[0] for r, feeders in self._feeders.items() if site in feeders})

    def split_along(self, reduce: TreeNode) -> list[str]:
        """Return the axes along which several blocks or warps each reduce a part of one whole."""
        dealings = [node.dealing for node in reduce.ancestors]
        axes = self._runs[reduce] - reduce.mapped - reduce.scope
        axes |= {each.block for each in dealings if each.block and each.thread in reduce.scope}
        if reduce.scope == SCOPES["warp"]:
            axes |= reduce.scope & self._runs[reduce]
        return sorted(axes & self._launched)

    def _refuse_accidents(self) -> None:
        """A site is repeated for another's sake only if that one's loops extend its own."""

        def loops(site: TreeNode) -> set[tuple[str | None, Axes]]:
            return {(node.index, node.dealing.axes) for node in site.ancestors if node.dealing.axes}

        for site, other in itertools.permutations(self._sites, 2):
            common = self._uses[site] & self._uses[other] - self._shared
            common &= self._writes[site] | self._writes[other]
            further = other.mapped - self._own[site]
            if common and further and not loops(site) <= loops(other):
                site.refuse(
                    f"it would be repeated along {min(further)}, because it shares "
                    f"{min(common)!r} with {other}; give each its own param, or put both under "
                    "the same loops"
                )

    def _spread(self, takes: dict[TreeNode, set[str]], gives: dict[TreeNode, set[str]]) -> None:
        before = None
        while before != (now := (dict(self._runs), dict(self._held))):
            before = now
            for site in self._sites:
                self._runs[site] = self._runs[site].union(*(self._held[n] for n in takes[site]))
                for name in gives[site]:
                    copies = set(BLOCK_AXES) if name in self._shared else self._launched
                    self._held[name] |= self._runs[site] & copies

    def _find_feeders(self, reduce: TreeNode) -> list[TreeNode]:
        """Return the earlier sites that give a thread something to add.

        A body that is only repeated in the scope's threads, such as "sum = 0", is not one of
        them. It may pass on a value from another param, though.
        """
        earlier = self._sites[: self._sites.index(reduce)]
        previous = [site for site in earlier if site.operands == reduce.operands]
        # The children of an earlier Reduce work on its result, and add nothing new.
        bodies = [s for s in earlier if not s.scope and not set(previous) & set(s.ancestors)]
        own = {site: self._own[site] & reduce.scope for site in bodies}
        repeated = [site for site in bodies if self._runs[site] & reduce.scope - own[site]]
        sources = set(reduce.operands)
        for site in reversed(repeated):
            if sources & self._writes[site]:
                sources |= self._uses[site] - self._shared
        writers = [site for site in bodies if sources & self._writes[site]]
        feeders = [
            site
            for site in writers
            if site not in repeated or (own[site] and not any(own[site] < own[w] for w in writers))
        ]
        if previous and not set(feeders) & set(earlier[earlier.index(previous[-1]) :]):
            # Each warp's result counts once in a Reduce over the block.
            feeders += previous[-1:] * (previous[-1].scope < reduce.scope)
        return feeders
