# Score what is new or changed with the champion. Exit 3 is an alarm.
# For one export a night, end `data` with /$yesterday.
command: score $model@champion --data $data --out $out
parameters:
  model:
  data:
  out:
