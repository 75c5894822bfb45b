/** The path of the `rollbook` command for this platform. The variable `ROLLBOOK_BINARY` names another one. */
export function findBinary(): string;
