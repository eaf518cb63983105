"""Writing SVG."""

from xml.etree.ElementTree import Element, SubElement, tostring


def new_picture(title: str, style: str) -> Element:
    """With a white background."""
    root = Element("svg", xmlns="http://www.w3.org/2000/svg")
    add(root, "title", title)
    add(root, "style", style)
    add(root, "rect", width="100%", height="100%", fill="white")
    return root


def add(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    """Write `class_` for `class`."""
    spelt = {
        name.rstrip("_"): value if isinstance(value, str) else f"{value:g}"
        for name, value in attributes.items()
    }
    child = SubElement(parent, tag, spelt)
    child.text, child.tail = text, "\n"
    return child


def as_text(root: Element, width: int, height: int) -> str:
    root.attrib |= {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    return tostring(root, encoding="unicode") + "\n"
