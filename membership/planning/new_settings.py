"""What becomes of a view when all its nodes are started again with other settings of the caches."""

from msgspec.structs import replace

from ..catalog import Catalog
from ..view import Layout, Placement, Settings, View


def changed_segments(view: View, settings: Settings) -> str | None:
    """The one change that the data cannot follow."""
    for name, info in view.caches.items():
        had, wanted = info.layout.segment_count, settings.layout_of(name).segment_count
        went_by_default = name not in view.settings.layouts and (
            had == view.settings.layout_of(name).segment_count
        )
        if had != wanted and not info.is_staging and (name in settings.layouts or went_by_default):
            return f"the cache {name!r} is stored with {had} segments, and segments is now {wanted}"
    return None


def _new_layouts(view: View, settings: Settings) -> dict[Layout, Layout]:
    """Caches that share slots go on sharing them, with the most owners that any of them wants."""
    layouts: dict[Layout, Layout] = {}
    for old in view.settings.first_slots:
        wanted = [settings.layout_of(n) for n, info in view.caches.items() if info.layout == old]
        owners = [each.owners for each in wanted if each.segment_count == old.segment_count]
        new = Layout(old.segment_count, 0 if 0 in owners else max(owners, default=old.owners))
        while new in layouts.values():
            new = replace(new, twin=new.twin + 1)
        layouts[old] = new
    return layouts


def with_settings(draft: View, settings: Settings, holder: int) -> tuple[View, Catalog]:
    """New slots start empty on that holder."""
    layouts = _new_layouts(draft, settings)
    added = sorted(set(settings.layouts.values()) - set(layouts.values()))
    if (in_use := [*layouts.values(), *added]) != list(settings.first_slots):
        settings = replace(settings, in_use=tuple(in_use))
    catalog = Catalog(draft.caches, settings, draft.number, draft.nonce)
    for name, info in draft.caches.items():
        catalog.change(name, layout=layouts[info.layout])
    for name in sorted(settings.layouts.keys() - draft.settings.layouts.keys()):
        catalog.create(name)
    count, before = sum(layout.segment_count for layout in added), draft.placement
    placement = Placement(
        before.holders + ((holder,),) * count,
        before.targets + ((holder,),) * count,
        before.epochs + (draft.number,) * count,
    )
    return replace(draft, settings=settings, placement=placement), catalog
