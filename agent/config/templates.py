"""Templates: the settings that several assets share."""

from agent.config.checking import check_part, typed
from agent.config.documents import Document, dotted, merged
from agent.config.schema import AssetConfig
from agent.errors import InputError
from agent.hints import nearest

MAX_ASSETS = 256


def expanded(document: Document) -> Document:
    """The document with each asset laid over the template that it names, and no `templates` table."""
    result = dict(document)
    templates = typed(result.pop("templates", {}), dict[str, Document], ("templates",))
    for name, template in templates.items():
        if "template" in template:
            raise InputError(f"{dotted(('templates', name))}: a template cannot have a template of its own")
        check_part(template, AssetConfig, ("templates", name))
    if isinstance(assets := result.get("assets"), dict):
        if len(assets) > MAX_ASSETS:
            raise InputError(f"a device has at most {MAX_ASSETS} assets, not {len(assets)}")
        result["assets"] = {name: _applied(name, asset, templates) for name, asset in assets.items()}
    return result


def _applied(name: str, asset: object, templates: dict[str, Document]) -> object:
    if not isinstance(asset, dict) or "template" not in asset:
        return asset
    own, path = dict(asset), ("assets", name, "template")
    chosen = typed(own.pop("template"), str, path)
    if chosen not in templates:
        raise InputError(f"{dotted(path)}: there is no template {chosen!r:.80}; {nearest(chosen, templates)}")
    return merged({"sister_group": chosen} | templates[chosen], own)
