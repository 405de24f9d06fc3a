# Train and register a version. `task` is a built-in name, or a file, which is uploaded.
command: train $task --data $data
parameters:
  task:
  data:
