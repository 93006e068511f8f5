"""Trains an Ultralytics YOLO model on batches from a feeder. Only the call to `train` is new."""

import argparse

from ultralytics import YOLO

from augfeed.ultralytics import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the dataset's YAML")
    parser.add_argument("--model", default="yolo26n.yaml", help="or weights, such as yolo26n-seg.pt")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--device", help="such as 0,1 for two GPUs")
    parser.add_argument("--project", help="the folder for runs")
    parser.add_argument("--address", help="of a shared feeder; by default a private one is started")
    arguments = vars(parser.parse_args())

    model = YOLO(arguments.pop("model"))
    metrics = train(model, **arguments)  # in place of model.train(**arguments)
    print(getattr(metrics, "results_dict", metrics))


if __name__ == "__main__":
    main()
