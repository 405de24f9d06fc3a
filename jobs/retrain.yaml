# Train again, with people's answers to the cases scored into `scored`.
command: train $task --data $data --reviewed $scored
parameters:
  task:
  data:
  scored:
