// Undo and redo stacks of one image. A state is an array of boxes, or null for no annotation.

export class EditHistory {
  #undoStack = [];
  #redoStack = [];

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  /** Record `previousState`, which a new edit replaces. */
  push(previousState) {
    this.#undoStack.push(previousState);
    this.#redoStack = [];
  }

  /** Return the state before `currentState`. */
  undo(currentState) {
    this.#redoStack.push(currentState);
    return this.#undoStack.pop();
  }

  /** Return the state after `currentState`. */
  redo(currentState) {
    this.#undoStack.push(currentState);
    return this.#redoStack.pop();
  }
}
