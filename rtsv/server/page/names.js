// The enrolled names, and warnings about names that differ only in case, accents or spacing.

import { $ } from "./dom.js";

let enrolledNames = [];

const normalizeName = (name) => name.normalize("NFKD").replace(/[\u0300-\u036f\s]/g, "").toLowerCase();

export const getEnrolledNames = () => enrolledNames;

export function setEnrolledNames(names) {
  enrolledNames = names;
  $("names").replaceChildren(...names.map((name) => new Option(name, name)));
}

// Return a warning if `name` is new and resembles an enrolled name other than `ignoredName`, or else "".
export function formatNewNameWarning(name, ignoredName = null) {
  const similarName = enrolledNames.find((other) => other !== ignoredName && normalizeName(other) === normalizeName(name));
  return similarName && !enrolledNames.includes(name) ? `“${similarName}” is already enrolled. “${name}” would be a second person.` : "";
}

export function formatSimilarNamesWarning() {
  const similarNames = [...Map.groupBy(enrolledNames, normalizeName).values()].find((group) => group.length > 1);
  return similarNames ? `“${similarNames[0]}” and “${similarNames[1]}” are enrolled as two people. Rename one, or remove it.` : "";
}
