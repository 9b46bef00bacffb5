"""What a run needs of its machine: cores, memory, folders, processes, progress and limits."""
