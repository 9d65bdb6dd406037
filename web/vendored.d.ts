// The types of the part of the vendored editor that `assets/editor.js` uses, for the type checker.
declare module "*/editor.min.js?5.4.0" {
  export interface Editor {
    readonly textarea: HTMLTextAreaElement;
    /** The line with the number N has the index N. */
    readonly lines: HTMLCollectionOf<HTMLElement>;
    readonly value: string;
  }
  type Extension = (editor: Editor) => void;
  export const defaultKeymap: Record<string, unknown>;
  export function createEditor(
    parent: HTMLElement,
    options: { language: string; value: string; onUpdate(text: string): void },
    ...extensions: Extension[]
  ): Editor;
  export function editorCommands(keymap: Record<string, unknown>, selfClosingPairs: string[]): Extension;
  export function editHistory(): Extension;
}
