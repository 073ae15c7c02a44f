// Elements are built from text nodes and attributes, never from markup, so class and file names stay text.

export const getElement = (id) => document.getElementById(id);

export function createHtmlElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(getElement("canvas").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
