feeds:
  plain:
    recipe: late.yaml
    datasets: [{path: plain}]
  copies:
    recipe: rtdetr
    datasets: [{path: copies}]
