// node netron.mjs NETRON_FOLDER FILE... opens each file with Netron's parser, and prints what it saw as a JSON line.
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";

const [folder, ...files] = process.argv.slice(2);
const load = (name) => import(pathToFileURL(path.join(folder, `${name}.js`)));
const { BinaryStream } = await load("base");
const { ModelFactoryService } = await load("view");
const stream = (file) => new BinaryStream(fs.readFileSync(file));
const host = { require: load, asset: async (file) => fs.readFileSync(path.join(folder, file), "utf-8") };

for (const file of files) {
    const context = {
        ...host,
        identifier: path.basename(file),
        stream: stream(file),
        fetch: async (name) => stream(path.join(path.dirname(file), name)),
        error: (error) => console.error(error),
    };
    try {
        const service = new ModelFactoryService(host);
        await service.import?.();
        const model = await service.open(context);
        const [graph] = model.modules;
        const values = graph.nodes.flatMap((node) => node.inputs).flatMap((argument) => argument.value);
        const weights = values.filter((value) => value.initializer);
        console.log(JSON.stringify({
            format: model.format,
            operators: graph.inputs.length + graph.nodes.length + graph.outputs.length,
            weights: weights.filter((value) => value.initializer.values).length,
        }));
    } catch (error) {
        console.log(JSON.stringify({ error: error.message }));
    }
}
